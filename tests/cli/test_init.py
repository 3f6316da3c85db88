import json
import re
import subprocess
import sys

import pytest
import yaml
from dbt_runs import run_results

from kapso_cost.campaign import read_campaign
from kapso_cost.cli.scaffold.kinds import KINDS
from kapso_cost.cli.settings import Settings
from kapso_cost.estimators.dbt.history import History
from support import commit, git, snapshot, write

FILES = {"costs.py", "kapso-cost.toml", "test_costs.py"}
PLAN = {"platform_plan.json": {"estimated_credits": 2}}


def dbt(folder=".", **output):
    profiles = {"shop": {"target": "dev", "outputs": {"dev": output}}}
    return {
        f"{folder}/dbt_project.yml": "name: shop\nprofile: shop",
        f"{folder}/profiles.yml": yaml.dump(profiles),
    }


@pytest.fixture
def here(cli, repo, tmp_path, monkeypatch):
    """Runs the command in the repository."""
    monkeypatch.chdir(repo)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("DBT_PROFILES_DIR", raising=False)
    return cli


def estimator_in(repo):
    names = {"__file__": str(repo / "costs.py")}
    exec((repo / "costs.py").read_text(), names)
    return names["estimate"]


@pytest.mark.heavy
def test_a_dbt_project_is_priced_with_no_code_written(here, repo, monkeypatch):
    pytest.importorskip("dbt.adapters.duckdb")
    folder = repo / "the 'shop'"
    model = {f"{folder}/models/m.sql": "{{ config(materialized='table') }} select n from t"}
    commit(repo, dbt(folder, type="duckdb", path="{{ env_var('DB', 'shop.duckdb') }}") | model)
    git(repo, "branch", "--move", "master")
    with pytest.importorskip("duckdb").connect(folder / "shop.duckdb") as connection:
        connection.execute("CREATE TABLE t AS FROM range(5000) AS r(n)")
    monkeypatch.chdir(folder / "models")
    assert here("init").out.endswith("set history in costs.py.\nNext: kapso-cost try\n")
    before = snapshot(repo)
    priced = json.loads(here("try", "--json").out)
    assert priced["metadata"]["weighted_rows"]["m"] == priced["amount"] > 2 * 5000
    assert (priced["unit"], "the planner's guess" in priced["basis"]) == ("weighted rows", True)
    assert snapshot(repo) == before


@pytest.mark.heavy
def test_the_files_gate_a_branch_pass_their_test_and_run_a_campaign(here, repo):
    commit(repo, PLAN)
    assert here("init").code == 0
    assert set(git(repo, "ls-files", "--others").split()) == FILES
    tested = subprocess.run([sys.executable, "-m", "pytest", "-q"], capture_output=True, text=True)
    assert "1 passed" in tested.stdout
    repeats = here("run", ".", "--builder=true", "--iterations=2", "--evaluator=true")
    assert "Platform cost: 2.0 credits" in repeats.out  # the duplicate is not run
    write(repo, {"platform_plan.json": {"estimated_credits": 2.3}})
    assert here("try", "--uncommitted", "--base=HEAD").code == 1


@pytest.mark.heavy
def test_a_campaign_ends_an_overrun_and_goes_on_past_a_typo_and_what_does_not_fit(here, repo):
    commit(repo, PLAN)
    here("init")
    settings = (repo / "kapso-cost.toml").read_text()
    write(repo, {"kapso-cost.toml": f"{settings}cap_per_candidate = 50\ncampaign_budget = 99"})
    for name, credits in {"overruns": 1, "typo": "x", "large": 45, "small": 3}.items():
        git(repo, "switch", "--create", name)
        write(repo, {"platform_plan.json": {"estimated_credits": credits}})
        git(repo, "commit", "--all", "--message", name)
    manifest = json.dumps({"score": 1, "cost": "60 credits"})
    overrun = f"echo 'KAPSO_EVAL_MANIFEST {manifest}'; sleep 30"
    evaluator = f"--evaluator=if grep -q 1 platform_plan.json; then {overrun}; fi"
    here("run", ".", "--ref=overruns", "--ref=typo", "--ref=large", "--ref=small", evaluator)
    overran, typo, large, small = read_campaign(repo).nodes
    assert (typo.stage, typo.estimated_cost) == ("done", None)
    assert (overran.measured_cost.amount, overran.evaluation_valid) == (60, False)
    assert (large.cost_refusal.reason, small.cost_refusal) == ("campaign_budget", None)


@pytest.mark.parametrize(
    ("kind", "adapter", "unit"),
    [
        ("bigquery", "bigquery", "usd"),
        ("snowflake", "snowflake", "GiB"),
        ("duckdb", "duckdb", "weighted rows"),
        ("postgresql", "postgres", "cost units"),
        ("trino", "trino", "rows"),
    ],
)
@pytest.mark.parametrize("through_dbt", [False, True])
def test_each_engine_has_an_honest_unit_and_no_secret(here, repo, kind, adapter, unit, through_dbt):
    write(repo, dbt(type=adapter, path="shop.duckdb", password="hunter2"))
    assert here("init", "--github", *([] if through_dbt else [kind])).code == 0
    estimator = estimator_in(repo)
    assert (type(estimator).__name__.lower(), estimator.unit) == (
        "dbt" if through_dbt else kind,
        unit,
    )
    if through_dbt:  # macros' queries run only where they send no bill
        limits = {"duckdb": 100_000_000, "postgresql": 1_000_000}
        assert (estimator.engine, estimator.query_limit) == (None, limits.get(kind))
    assert Settings.find(repo).policy().unit == unit
    assert git(repo, "grep", "--untracked", "-l", "hunter2") == "profiles.yml"


@pytest.mark.parametrize(("adapter", "unit"), [("snowflake", "seconds"), ("bigquery", "usd")])
def test_dbts_last_run_is_kept_as_the_history_without_its_secrets(here, repo, adapter, unit):
    run = run_results({"m": 7}, code="select 'hunter2'", vars={"key": "hunter2"})
    write(repo, dbt(type=adapter) | {"target/run_results.json": run})
    assert "Commit dbt-history/" in here("init", "--github").out
    estimator = estimator_in(repo)
    assert (estimator.unit, Settings.find(repo).policy().unit) == (unit, unit)
    assert History(repo / estimator.history).seconds("model.shop.m", False) == 7
    assert git(repo, "grep", "--untracked", "-l", "hunter2") == "target/run_results.json"
    assert "Fetch production's runs" in (repo / ".github/workflows/cost.yml").read_text()


@pytest.mark.parametrize("run", [run_results({"m": 7}, which="compile"), "{"], ids=range(2))
def test_with_no_usable_run_it_says_how_to_get_one(here, repo, run):
    write(repo, dbt(type="duckdb") | {"target/run_results.json": run})
    assert "run `dbt run`, copy target/run_results.json" in here("init").out
    assert estimator_in(repo).history is None


def test_the_timeout_fits_the_size_of_a_dbt_project(here, repo):
    write(repo, dbt(type="duckdb") | {f"models/m{n}.sql": "select 1" for n in range(600)})
    here("init")
    assert (repo / "kapso-cost.toml").read_text().count("timeout = 720 ") == 4
    assert "timeout=720)" in (repo / "test_costs.py").read_text()


def test_a_command_has_no_price_until_it_is_filled_in(here):
    here("init", "command")
    result = here("try")
    assert (result.code, "put your command in costs.py" in result.err) == (3, True)


def test_a_duckdb_file_is_found(here, repo):
    write(repo, {'my "shop".duckdb': ""})
    assert "Name your database" not in here("init", "duckdb").out
    assert estimator_in(repo).database == repo / 'my "shop".duckdb'


def test_the_warehouse_is_taken_to_be_built_from_the_remotes_default_branch(here, repo):
    write(repo, dbt(type="duckdb", path="shop.duckdb"))
    git(repo, "symbolic-ref", "refs/remotes/origin/HEAD", "refs/remotes/origin/release/1")
    here("init")
    assert estimator_in(repo).built_from == "release/1"


def test_nothing_is_overwritten_or_hidden(here, repo):
    write(repo, PLAN | {"pyproject.toml": "[tool.kapso-cost]"})
    (repo / "costs.py").symlink_to("nowhere")
    before = snapshot(repo)
    said = here("init").out
    after = snapshot(repo)
    assert (after.pop("test_costs.py") is not None, after) == (True, before)
    assert [line.split()[0] for line in said.splitlines()[:3]] == ["kept"] * 2 + ["wrote"]


def test_limits_that_the_project_has_already_stay_in_force(here, repo):
    write(repo, PLAN | {"cost.yaml": "cost: {campaign_budget: 1}"})
    here("init")
    settings = Settings.find(repo)
    assert (settings.values["run"]["config"], settings.policy()) == ("cost.yaml", None)


def test_each_setting_that_is_commented_out_works_once_it_is_not(here, repo):
    commit(repo, PLAN)
    here("init")
    assert "confine" not in str(Settings.find(repo).values)
    settings = (repo / "kapso-cost.toml").read_text()
    write(repo, {"kapso-cost.toml": re.sub(r"(?m)^# (?=\S+ = )", "", settings)})
    values = Settings.find(repo).values
    assert (values["try"]["confine"], values["run"]["confine"]) == (True, True)
    assert here("try", "--no-confine").code == 0


def test_beside_dbt_2_it_asks_for_an_environment_of_its_own(here, repo, tmp_path, monkeypatch):
    write(repo, dbt(type="postgres"))
    write(tmp_path, {"bin/dbt": "\x7fELF"})
    (tmp_path / "bin/dbt").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin", prepend=":")
    monkeypatch.setattr("kapso_cost.estimators.dbt.versions.version_of", lambda _: "")
    assert (
        "/bin/pip install '.[dbt,postgresql]' dbt-postgres 'dbt-core~=1.12.0'" in here("init").out
    )


def test_what_is_missing_is_named(here, repo, monkeypatch):
    write(repo, dbt(type="postgres"))
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: ["it"] * ("dbt" in name))
    assert "pip install '.[postgresql]'\n" in here("init").out
    monkeypatch.setattr("importlib.metadata.distributions", lambda name: [])
    assert "pip install '.[dbt,postgresql]' dbt-postgres\n" in here("init").out


@pytest.mark.parametrize(
    ("files", "args", "message"),
    [
        ({}, [], ", ".join(KINDS)),
        ({}, ["dbt"], "no dbt_project.yml here"),
        ({"dbt_project.yml": "profile: shop"}, [], "there is no profiles.yml in"),
        (dbt(type="redshift"), [], "of the type redshift"),
        (dbt() | {"profiles.yml": "other: {}"}, [], "there is no 'shop' in"),
        (PLAN | {"kapso-cost.toml": "["}, [], "is not valid TOML"),
    ],
    ids=range(6),
)
def test_a_project_that_cannot_be_set_up_is_left_alone(here, repo, files, args, message):
    write(repo, files)
    before = snapshot(repo)
    result = here("init", *args)
    assert (result.code, message in result.err, snapshot(repo)) == (2, True, before)


def test_a_file_that_cannot_be_written_is_named(here, repo):
    write(repo, PLAN | {".github": ""})
    result = here("init", "--github")
    assert (result.code, "cannot write" in result.err, "cost.yml" in result.err) == (2, True, True)
