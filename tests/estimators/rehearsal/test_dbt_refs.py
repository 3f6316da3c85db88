"""Several refs of one project, which share one start of dbt. Each makes one kind of change."""

import os
from types import SimpleNamespace

import pytest

from dbt_projects import notes_on, profile, project, ref, require_adapter, table
from kapso_cost import CannotPriceError
from kapso_cost.estimators import Dbt
from kapso_cost.estimators.dbt import cache
from kapso_cost.estimators.dbt.pricer import Pricer
from kapso_cost.estimators.dbt.refs import DbtRefs
from kapso_cost.estimators.dbt.versions import dbt_release
from kapso_cost.runner import invocation, progress
from support import branch, git, init, write

pytestmark = pytest.mark.heavy
since_1_12 = pytest.mark.skipif(dbt_release() != "1.12", reason="dbt 1.12 added these files")

FEW, MANY = "select n from small.t", "select n from main.t"
CLOCKED = "{{ config(alias='t' ~ modules.datetime.datetime.now().microsecond) }} " + FEW
LOGGING = """
    {% macro log_results(results) %}
        {% for r in results %}
            {% set took = r.timing[1].completed_at - r.timing[0].started_at %}
            {% do log(took.total_seconds() + r.adapter_response.rows_affected + r.execution_time) %}
            {% do log(r.node.compiled_code | length if r.node.resource_type == 'model') %}
        {% endfor %}
        select sum(n % 7) from main.t
    {% endmacro %}
"""


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def snapshots(source, description):
    tables = [{"name": "few", "identifier": "kinds"}, {"name": "many", "identifier": "t"}]
    config = {"unique_key": "1", "strategy": "check", "check_cols": "all"}
    return {
        "dbt/models/sources.yml": {
            "sources": [{"name": "main", "description": description, "tables": tables}]
        },
        "dbt/snapshots/kept.yml": {
            "snapshots": [
                {"name": "kept", "relation": f"source('main', '{source}')", "config": config}
            ]
        },
    }


def package(**settings):
    return {"shared/dbt_project.yml": {"name": "shared", "models": {"shared": settings}}}


def writing(name, path):
    return table(name, f"{{% do run_query('select 1').to_csv('{path}') if execute %}} {FEW}")


SETTINGS = {
    "model-paths": ["models", "../common/models"],
    "on-run-end": "{{ log_results(results) }}",
    "require-dbt-version": ">=2.0.0",
    "flags": {"use_v2_parser": True} if dbt_release() == "1.12" else {},
}
MAIN = {
    **under("dbt", project(**SETTINGS) | {"packages.yml": {"packages": [{"local": "../shared"}]}}),
    **under("dbt", table("reader", f"from {ref('rows')}") | {"macros/log.sql": LOGGING}),
    **under("dbt", table("other_reader", f"from {ref('others')}")),
    **under("dbt", table("others", MANY, enabled=False)),
    **under("dbt", table("on_common", f"from {ref('common')}")),
    **under("dbt", table("by_var", "select n from {{ var('place', 'small') }}.t")),
    **under("dbt", table("from_file", "from '../data/rows.csv'")),
    **under("dbt", table("spaced", f"{MANY} -- few\nwhere n < 0")),
    "dbt/models/clocked.sql": CLOCKED,
    **under("common", table("common", FEW)),
    **under("shared", table("rows", FEW) | table("others", FEW) | {"models/plain.sql": MANY}),
    **package(schema="shared"),
    **snapshots("few", "Before"),
    "data/rows.csv": "n\n" + "1\n" * 500,
    "dbt_nightly.py": "open(__file__ + '.ran', 'w')\nraise SystemExit",
    ".gitignore": "dbt_packages\nprofiles.yml",
}


@pytest.fixture(scope="module")
def shop(duckdb_file, tmp_path_factory):
    require_adapter("duckdb")
    import duckdb

    folder = tmp_path_factory.mktemp("refs")
    (database := folder / "shop.duckdb").write_bytes(duckdb_file.read_bytes())
    with duckdb.connect(database) as connection:
        connection.execute(f"CREATE TABLE common AS {FEW}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
        patch.setenv("XDG_CACHE_HOME", str(folder / "cache"))
        write(folder, {"gitconfig": "[user]\nname = Test\nemail = test@example.invalid"})
        repo = init(folder / "repo", MAIN)
        writers = writing("mine", repo / "data/rows.csv") | writing("cached", cache.folder() / "x")
        writers |= writing("allowed", folder / "opened/rows.csv")
        changes = {
            "moved": snapshots("many", "After"),
            "shadowed": under("dbt", table("rows", MANY)),
            "enabled": under("dbt", table("others", MANY)),
            "joined": under("dbt", table("spaced", f"{MANY} -- few where n < 0")),
            "configured": package(schema="shared", materialized="table"),
            "files": {"dbt/vars.yml": "vars: {place: main}", "dbt/.env": "SCHEMA=theirs"},
            "writing": under("dbt", writers | table("outside", f"from '{folder}/secret.csv'")),
        }
        for name, files in {"same": {}, **changes}.items():
            branch(repo, name, files)
            git(repo, "worktree", "add", "--detach", folder / name, name)
        output = {"path": "{{ env_var('DATABASE') }}", "schema": "{{ env_var('SCHEMA', 'main') }}"}
        write(repo / "dbt", profile(type="duckdb", **output) | {".env": f"DATABASE={database}"})
        if dbt_release() != "1.12":
            patch.setenv("DATABASE", str(database))
        (repo / "dbt/dbt_packages").mkdir()
        (repo / "dbt/dbt_packages/shared").symlink_to(repo / "shared")
        patch.chdir(repo)
        patch.syspath_prepend(repo)
        patch.setattr(progress._progress, "send", (stages := []).append)
        (opened := folder / "opened").mkdir()
        cache.folder().mkdir(parents=True)
        patch.setattr(invocation, "current", SimpleNamespace(writable=[opened, folder / "cache"]))
        dbt, found = Dbt(project_dir="dbt", command="build"), {}
        with DbtRefs(dbt, folder / "same", others=len(changes)) as refs:
            pricer = Pricer(dbt, refs)
            same = pricer.estimate(refs.candidate)
            for name in changes:
                try:
                    found[name] = pricer.estimate(refs.runner_in(folder / name))
                except CannotPriceError as error:
                    found[name] = error
        assert os.getcwd() == str(repo)
        kept = os.listdir(cache.folder())
    return SimpleNamespace(repo=repo, same=same, stages=b"".join(stages), kept=kept, **found)


def cost(estimate, name):
    return estimate.metadata["breakdown"][name]


@pytest.mark.parametrize(
    ("change", "node"),
    [
        ("moved", "kept"),
        ("shadowed", "reader"),
        ("enabled", "other_reader"),
        ("joined", "spaced"),
        ("configured", "shared.plain"),
        pytest.param("files", "by_var", marks=since_1_12),
    ],
)
def test_a_change_that_a_reused_parse_could_hide_moves_the_price(shop, change, node):
    assert cost(getattr(shop, change), node) > max(100 * cost(shop.same, node), 1000)


@since_1_12
def test_only_the_callers_env_file_is_read(shop):
    assert cost(shop.files, "on_common") == cost(shop.same, "on_common")
    assert "on_common" not in shop.files.metadata["causes"]


def test_only_an_edit_to_a_query_reuses_the_parse(shop):
    """`clocked` gets another alias from each parse."""
    assert "clocked" not in shop.joined.metadata["causes"]
    assert "clocked" in shop.moved.metadata["causes"]


def test_a_script_with_the_name_of_a_plugin_is_not_run(shop):
    assert not (shop.repo / "dbt_nightly.py.ran").exists()


def test_a_node_outside_the_projects_folder_has_a_path_and_is_unchanged(shop):
    paths = shop.same.metadata["paths"]
    assert paths["shared.rows"] == "shared/models/rows.sql"
    assert (paths["common"], paths["reader"]) == (
        "common/models/common.sql",
        "dbt/models/reader.sql",
    )
    assert (shop.same.metadata["causes"], notes_on(shop.same, "on_common")) == ({}, "")


def test_a_hook_gets_whole_results(shop):
    assert cost(shop.same, "shop-on-run-end-0") > 1000


def test_files_in_the_working_copy_are_read_and_any_other_is_named(shop):
    assert cost(shop.same, "from_file") == 2 * 500
    assert "/secret.csv, which is not allowed" in shop.writing.unpriced["outside"]


def test_a_candidate_writes_neither_to_the_working_copy_nor_to_the_cache(shop):
    assert sum("Permission denied" in why for why in shop.writing.unpriced.values()) == 2
    assert (git(shop.repo, "diff", "--stat"), len(shop.kept)) == ("", 1)


def test_writable_opens_another_folder(shop):
    assert (shop.repo.parent / "opened/rows.csv").exists()


def test_each_stage_is_reported(shop):
    for stage in (b"parsing the project", b"dbt's nodes, with 0 of", b"planning statements, with"):
        assert stage in shop.stages
