"""The real dbt, on a DuckDB and a PostgreSQL that `main` has built.

Starting dbt takes seconds, so one branch makes many changes, each to models of its own.
"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import pytest

from dbt_projects import model, notes_on, profile, project, ref, require_adapter, table, view
from kapso_cost import estimate_in_worktree
from kapso_cost.estimators import Dbt, DuckDB, PostgreSQL
from support import ROOT, commit, git, init, snapshot, write

pytestmark = pytest.mark.heavy

ALL = "select n, kind from t"
FEW = f"{ALL} where n > 90000"
HEAVY = "select a.n, sum(b.n + c.n) as kind from small.t a, small.t b, small.t c {} group by 1"
NEXT_RUN = f"{ALL} {{% if is_incremental() %}} where n > 99000 {{% endif %}} order by kind, n"


def sort(name):
    return f"select * from {ref(name)} order by kind, n"


def chain(name, query, materialized="view"):
    """A staging model, a table on it, and a table on that."""
    return {
        **model(f"{name}_staged", materialized, query),
        **table(name, sort(f"{name}_staged")),
        **table(f"{name}_top", sort(name)),
    }


def macro(floor):
    return {"macros/floor.sql": f"{{% macro floor() %}}{floor}{{% endmacro %}}"}


MAIN = {
    **project(vars={"floor": 90000}),
    **macro(90000),
    **chain("dropped", FEW),
    **table("copy", f"select * from {ref('dropped_staged')}"),
    **chain("added", ALL),
    **chain("by_macro", ALL + " where n > {{ floor() }}"),
    **chain("by_var", ALL + " where n > {{ var('floor') }}"),
    **chain("ephemeral", FEW, "ephemeral"),
    **chain("comment", "select n, kind, '{{ run_started_at }}' as at from t where n % 2 = 0"),
    **chain("widened", FEW, "table"),
    **chain("unstored", HEAVY.format(""), "table"),
    **chain("unchanged", HEAVY.format(""), "table"),
    **chain("changed", HEAVY.format(""), "table"),
    **model("appended", "incremental", NEXT_RUN),
    **model("merged", "incremental", NEXT_RUN, unique_key="n"),
    **table("whole", f"{ALL} order by kind, n"),
}
FIRST_COMMIT = {
    **project(
        vars={"floor": 0},
        **{"target-path": "{{ env_var('OUT') }}", "log-path": "{{ env_var('OUT') }}"},
    ),
    **macro(0),
    **view("dropped_staged", ALL),
    **view("added_staged", FEW),
    **model("ephemeral_staged", "ephemeral", ALL),
    "models/comment_staged.sql": "-- Why\n" + MAIN["models/comment_staged.sql"] + " /* so; */",
    **table("widened_staged", FEW.replace("kind", "kind, n * 2 as doubled")),
    **table("widened", f"select * from {ref('widened_staged')} order by doubled"),
    **view("unstored_staged", HEAVY.format("")),
    **table("unchanged", f"select n, kind + 1 as kind from {ref('unchanged_staged')}"),
    **table("changed_staged", HEAVY.format("where b.kind < 9")),
}
SECOND_COMMIT = {
    **chain("new", ALL, "table"),
    **model("unborn", "incremental", NEXT_RUN, unique_key="n"),
    **table("hooked", "select 1 as n", post_hook="insert into {{ this }} select n from t"),
    "profiles.yml": "The candidate's own is never read.",
    "macros/listing.sql": """
        {% macro list_relations_without_caching(relation) %}
            {{ exceptions.raise_compiler_error("The relations were listed") }}
        {% endmacro %}
    """,
}


def on_duckdb(request, folder):
    path = folder / "shop.duckdb"
    path.write_bytes(request.getfixturevalue("duckdb_file").read_bytes())
    return DuckDB(path), profile(type="duckdb", path=str(path))


def on_postgres(request, folder):
    from psycopg.conninfo import conninfo_to_dict

    conninfo = request.getfixturevalue("postgresql")
    output = conninfo_to_dict(conninfo) | {"port": 5432}
    return PostgreSQL(conninfo), profile(type="postgres", schema="marts", **output)


@pytest.fixture(scope="module", params=[on_duckdb, on_postgres])
def shop(request, tmp_path_factory):
    require_adapter(request.param.__name__.removeprefix("on_"))
    folder = tmp_path_factory.mktemp("shop")
    engine, profiles = request.param(request, folder)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
        patch.setenv("OUT", str(folder / "escaped"))
        write(folder, {"gitconfig": "[user]\nname = Test\nemail = test@example.invalid"})
        repo = init(folder / "repo", MAIN | profiles)
        git(repo, "switch", "--create", "candidate")
        commit(repo, FIRST_COMMIT)
        commit(repo, SECOND_COMMIT)
        git(repo, "switch", "main")
        dbt = [Path(sys.executable).with_name("dbt"), "run", "--quiet"]
        subprocess.run(dbt, cwd=repo, env=os.environ | {"DO_NOT_TRACK": "1"}, check=True)
        files = snapshot(folder)

        def price(ref):
            return estimate_in_worktree(Dbt(engine), repo=repo, ref=ref, timeout=150)

        with ThreadPoolExecutor() as side_by_side:
            main, candidate = side_by_side.map(price, ["main", "candidate"])
    return SimpleNamespace(
        engine=engine,
        repo=repo,
        estimate=candidate,
        before=main.metadata["breakdown"],
        after=candidate.metadata["breakdown"],
        is_untouched=snapshot(folder) == files,
    )


@pytest.mark.parametrize("name", ["dropped", "by_macro", "by_var", "ephemeral"])
def test_a_wider_staging_model_raises_each_table_built_on_it(shop, name):
    assert shop.after[f"{name}_staged"] == shop.before[f"{name}_staged"] == 0
    assert shop.after[name] > 1.5 * shop.before[name]
    assert shop.after[f"{name}_top"] > 4 * shop.before[f"{name}_top"]
    assert f"reads {name} at its estimated size" in notes_on(shop.estimate, f"{name}_top")


@pytest.mark.parametrize("shop", [on_duckdb], indirect=True)
def test_a_table_that_only_copies_its_input_is_raised_too(shop):
    assert shop.after["copy"] == 2 * 100_000 > shop.before["copy"]


def test_a_narrower_one_lowers_them(shop):
    assert shop.after["added"] < shop.before["added"] / 1.5
    assert shop.after["added_top"] < shop.before["added_top"] / 4


def test_a_comment_changes_no_price(shop):
    for name in ("comment", "comment_top"):
        assert shop.after[name] == shop.before[name] > 0
        assert not notes_on(shop.estimate, name)


def test_new_models_on_new_models_cost_about_what_built_ones_do(shop):
    for name in ("new", "new_top"):
        assert 0.5 < shop.after[name] / shop.before["added_top"] < 2


def test_a_new_column_of_a_changed_table_can_be_read(shop):
    assert 0.5 < shop.after["widened"] / shop.before["widened"] < 2


def test_turning_a_table_into_a_view_moves_its_cost_to_its_readers(shop):
    assert shop.after["unstored_staged"] == 0
    assert shop.after["unstored"] >= shop.before["unstored_staged"] > 100 * shop.before["unstored"]


@pytest.mark.parametrize("name", ["unchanged", "changed"])
def test_a_tables_work_is_charged_once(shop, name):
    assert 0 < shop.after[name] < shop.after[f"{name}_staged"] / 100


def test_an_incremental_model_is_priced_as_its_next_run(shop):
    assert shop.after["appended"] < shop.after["whole"] / 1.5
    assert shop.after["merged"] > shop.after["appended"]
    assert "merge is counted as one read" in notes_on(shop.estimate, "merged")


def test_one_that_does_not_exist_yet_is_priced_whole(shop):
    assert shop.after["unborn"] == shop.after["whole"]


def test_a_hook_is_priced(shop):
    assert shop.after["hooked"] > 1000


def test_the_breakdown_adds_up(shop):
    assert sum(shop.after.values()) == pytest.approx(shop.estimate.amount)


def test_nothing_is_written_or_built(shop, price):
    schema = "main" if isinstance(shop.engine, DuckDB) else "marts"
    assert shop.is_untouched
    assert price(shop.engine, f"TABLE {schema}.whole").amount
    with pytest.raises(ValueError, match="does not exist"):
        price(shop.engine, f"TABLE {schema}.hooked")


@pytest.mark.parametrize("shop", [on_duckdb], indirect=True)
def test_the_settings_are_dbts_own(shop):
    settings = {"target": "dev", "vars": {"floor": 0}, "full_refresh": True}
    estimator = Dbt(shop.engine, select="merged by_var_top comment_top", **settings)
    assert estimate_in_worktree(estimator, repo=shop.repo, timeout=150).metadata["breakdown"] == {
        "merged": shop.before["whole"],
        "by_var_top": shop.after["by_var_top"],
        "comment_top": shop.before["comment_top"],
    }


def test_the_example_has_dearer_and_cheaper_branches(tmp_path):
    require_adapter("duckdb")
    demo = [sys.executable, ROOT / "examples/dbt_project/demo.py", tmp_path / "demo"]
    shown = subprocess.run(demo, check=True, stdout=subprocess.PIPE, text=True).stdout
    rows = {line.split()[0]: line for line in shown.splitlines() if line}
    assert "(+" in rows["all-history"]
    assert "(-" in rows["reuse-daily"]
