"""Where `Dbt` finds the project, the profile, the packages and the ref that built the warehouse."""

from types import SimpleNamespace

import pytest

from dbt_projects import profile, project, ref, require_adapter, table
from kapso_cost import EstimatorRaisedError, estimate_in_worktree
from kapso_cost.estimators import Dbt, DuckDB, plan_file
from kapso_cost.estimators.dbt import driver
from support import branch, commit, git, init, write

pytestmark = pytest.mark.heavy
HUB = {"packages.yml": {"packages": [{"package": "shop/helpers", "version": "1.0.0"}]}}


def under(folder, files):
    return {f"{folder}/{name}": content for name, content in files.items()}


def package(name, macro, body):
    text = f"{{% macro {macro}() %}}{body}{{% endmacro %}}"
    return {"dbt_project.yml": {"name": name}, "macros/it.sql": text}


@pytest.fixture
def shop(tmp_path):
    require_adapter("duckdb")
    profiles = profile(type="duckdb", path=str(tmp_path / "never-opened.duckdb"))
    return init(tmp_path / "shop", project() | profiles | table("all", "from t"))


def test_a_clone_of_a_larger_repository_with_packages(tmp_path, duckdb_file):
    require_adapter("duckdb")
    requested = {"packages": [*HUB["packages.yml"]["packages"], {"local": "../shared"}]}
    model = table("m", "from {{ helpers.source_table() }} where {{ shared.condition() }}")
    files = under("dbt", project() | model | {"packages.yml": requested})
    files |= under("shared", package("shared", "condition", "false"))
    origin = init(tmp_path / "origin", files)
    branch(origin, "wider", under("shared", package("shared", "condition", "true")))
    git(tmp_path, "clone", "--branch=wider", origin, clone := tmp_path / "clone")
    git(clone, "switch", "--detach", "origin/main")
    write(clone / "dbt/dbt_packages/helpers", package("helpers", "source_table", "t"))
    (clone / "dbt/dbt_packages/shared").symlink_to(clone / "shared")
    write(tmp_path / "home", profile(type="duckdb", path=str(duckdb_file)))

    estimator = Dbt(DuckDB(duckdb_file), project_dir="dbt", profiles_dir=tmp_path / "home")
    estimate = estimate_in_worktree(
        estimator, repo=clone, ref="wider", paths=["dbt", "shared"], timeout=150
    )
    assert estimate.metadata["breakdown"] == {"m": 2 * 100_000}
    assert [path.name for path in (tmp_path / "home").iterdir()] == ["profiles.yml"]


def test_a_model_that_queries_as_it_compiles_is_named_with_the_remedy(shop, duckdb_file, tmp_path):
    query = f"{{% do run_query(\"copy (select 1) to '{tmp_path}/ran'\") %}} from {ref('all')}"
    branch(shop, "asks", table("curious", query))
    with pytest.raises(EstimatorRaisedError, match="curious cannot be priced: .*run_query.*`vars`"):
        estimate_in_worktree(Dbt(DuckDB(duckdb_file)), repo=shop, ref="asks", timeout=150)
    assert {path.name for path in tmp_path.iterdir()} == {"shop"}


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({}, {"project_dir": "dbt"}, "has no dbt/dbt_project.yml; set project_dir"),
        ({}, {"built_from": "prod"}, "neither that nor origin/prod names a commit"),
        ({}, {"profiles_dir": "nowhere"}, "no profiles.yml in nowhere; set profiles_dir"),
        (HUB, {}, "asks for other dbt packages"),
        ({"packages.yml": "packages: [a"}, {}, "packages.yml cannot be read"),
    ],
)
def test_what_is_missing_is_named(shop, duckdb_file, change, settings, message):
    branch(shop, "candidate", change)
    with pytest.raises(EstimatorRaisedError, match=message):
        estimate_in_worktree(Dbt(DuckDB(duckdb_file), **settings), repo=shop, ref="candidate")


def test_a_materialization_that_replaces_one_of_dbts_is_told_apart():
    macros = [
        "macro.dbt.materialization_view_default",
        "macro.shop.materialization_table_duckdb",
        "macro.shop.materialization_materialized_view_default",
        "macro.shop.materialization_incremental_bigquery",
    ]
    metadata = SimpleNamespace(project_name="shop", adapter_type="duckdb")
    manifest = SimpleNamespace(macros=macros, metadata=metadata)
    assert driver._own_materializations(manifest) == {"table", "materialized_view"}


def test_packages_are_never_downloaded(shop, duckdb_file):
    commit(shop, HUB)
    with pytest.raises(EstimatorRaisedError, match="dbt_packages is missing; run `dbt deps`"):
        estimate_in_worktree(Dbt(DuckDB(duckdb_file)), repo=shop)


def test_a_broken_profile_is_not_quoted(shop, duckdb_file):
    write(shop, {"profiles.yml": "shop: {target: dev, outputs: {dev: {password: s3cret: x}}}"})
    with pytest.raises(EstimatorRaisedError, match="the profile is not valid") as caught:
        estimate_in_worktree(Dbt(DuckDB(duckdb_file)), repo=shop)
    assert "s3cret" not in f"{caught.value} {caught.value.output}"


@pytest.mark.parametrize(
    ("engine", "settings", "message"),
    [
        (plan_file, {}, "engine must be a BigQuery"),
        (DuckDB("a"), {"project_dir": "/srv/dbt"}, "must lead down from the repository's root"),
        (DuckDB("a"), {"vars": "day: 1"}, "vars must be a dict"),
    ],
)
def test_a_bad_setting_is_refused_at_once(engine, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Dbt(engine, **settings)
