"""Prices that rest on real runs. Only the heavy tests start dbt."""

import json
import re

import pytest
from dbt_runs import run_results

from campaigns import manifest, policy, run
from clouds import GIB, PASSWORD
from dbt_projects import model, notes_on, profile, project, ref, require_adapter, table, view
from kapso_cost import CannotPriceError, estimate_in_worktree
from kapso_cost.estimators import BigQuery, Dbt, DuckDB
from kapso_cost.estimators.dbt import run_results as reading
from kapso_cost.estimators.dbt.history import History
from kapso_cost.estimators.dbt.pricer import Pricer
from kapso_cost.estimators.dbt.refs import DbtRefs
from kapso_cost.estimators.dbt.scaling import fixed_time, scaled
from support import branch, commit, git, init, write

A, B = "model.shop.a", "model.shop.b"


@pytest.fixture
def history(tmp_path):
    def of(*runs, **options):
        write(tmp_path, {f"runs [1]/{at}/run_results.json": run for at, run in enumerate(runs)})
        return History(tmp_path / "runs [1]", **options)

    return of


def test_nodes_that_ran_side_by_side_share_the_time(history):
    found = history(run_results({"a": (0, 10), "b": (4, 12), "c": (20, 21), "d": (5, 5)}))
    assert [found.seconds(f"model.shop.{name}", False) for name in "abcd"] == [7, 5, 1, 0]


def test_a_node_takes_the_median_of_its_real_successful_runs_each_once(history):
    twice = run_results({"a": 90}, day=1)
    passed_over = [
        {"which": "compile"},
        {"status": "error"},
        {"status": "skipped"},
        {"empty": True},
        {"version": "1.9.4"},
    ]
    found = history(
        *(twice, twice, run_results({"a": 3}, day=2), run_results({"a": 4}, day=3, which="build")),
        *(run_results({"a": 50, "b": 1}, day=4, **how) for how in passed_over),
        {"metadata": {"dbt_schema_version": "https://schemas.getdbt.com/dbt/manifest/v12.json"}},
    )
    assert (found.seconds(A, False), B in found, found.has_a_week) == (4, False, False)


@pytest.mark.parametrize(
    ("codes", "seconds"),
    [
        (["a", "a", "a", "b", "b"], 4.5),
        (["'2026-01-01'"] * 4 + ["'2025-01-01'"], 5),
        ([f"'2026-03-0{day} 04:00:01.5+00:00'" for day in range(1, 6)], 3),
    ],
    ids=["an edit", "an edited date", "the run's own time"],
)
def test_runs_of_earlier_sql_give_way(history, codes, seconds):
    runs = (run_results({"a": day}, day, code) for day, code in enumerate(codes, 1))
    assert history(*runs).seconds(A, False) == seconds


def test_a_month_counts_each_job_and_keeps_full_refreshes_apart(history):
    found = history(
        *(run_results({"a": 2}, day) for day in range(11)),
        *(run_results({"a": 2, "new": 1}, day) for day in range(11, 15)),
        *(run_results({"b": 1}, hour / 24, select=["b"]) for hour in range(14 * 24)),
        *(run_results({"a": 60}, day, full_refresh=True) for day in (0, 7, 14)),
    )
    assert (found.seconds(A, False), found.seconds(A, True)) == (2, 60)
    runs = [(A, False), (A, True), (B, False), ("model.shop.new", False)]
    assert [round(found.runs_a_month(*each)) for each in runs] == [30, 4, 718, 30]


@pytest.mark.parametrize(
    ("days", "runs"),
    [
        ([0, *range(20, 28)], 30),
        ([0, *range(300, 308)], 30),
        ([0, 20, 21, 22], 0),
        ([0, 300], 0),
        ([0, 7], 4),
        ([day for day in range(4, 40) if day % 7 < 5], 22),
    ],
    ids=["then a week", "a year later", "then three days", "two runs", "weekly", "on weekdays"],
)
def test_a_lone_early_run_does_not_stretch_the_month(history, days, runs):
    found = history(*(run_results({"a": 1}, day) for day in days))
    assert (round(found.runs_a_month(A, False)), found.has_a_week) == (runs, runs > 0)


def test_a_long_history_is_read_only_at_its_ends(history, monkeypatch):
    read, whole = [], reading._whole
    monkeypatch.setattr(reading, "_whole", lambda path: read.append(path) or whole(path))
    monkeypatch.setattr("kapso_cost.estimators.dbt.history._FOR_THE_MONTH", 5000)
    monkeypatch.setattr("kapso_cost.estimators.dbt.history._FOR_THE_START", 3000)
    found = history(*(run_results({"a": 10 if day < 100 else 15}, day) for day in range(200)))
    assert (found.seconds(A, False), found.trend(A, False)) == (15, 0.5)
    assert (found.runs_a_month(A, False), len(read) < 20) == (30, True)


@pytest.mark.parametrize(
    "saved",
    [
        lambda run: json.dumps(run, indent=2, sort_keys=True).replace("\n", "\r\n").encode(),
        lambda run: json.dumps(run).encode("utf-8-sig"),
        lambda run: json.dumps(run).encode("utf-16"),
    ],
)
def test_a_file_that_was_saved_again_reads_the_same_by_path_or_glob(tmp_path, saved):
    (tmp_path / "run.json").write_bytes(saved(run_results({"a": 7}, code='"args": {}')))
    assert [History(tmp_path / name).seconds(A, False) for name in ("run.json", "r*")] == [7, 7]


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: "",
        lambda text: text[:-30],
        lambda text: text[:-1],
        lambda text: text.replace('"execution_time": 7', '"execution_time": -7'),
        lambda text: text.replace("generated_at", "x"),
        lambda text: text.replace('"success"', '"Success "'),
    ],
)
def test_a_damaged_file_is_named(history, damage):
    with pytest.raises(ValueError, match="1/run_results.json, in the history, is damaged"):
        history(run_results({"a": 1}), damage(json.dumps(run_results({"a": 7}))))


@pytest.mark.parametrize("runs", [[], [{"which": "compile"}], [{"status": "error"}]])
def test_a_history_with_nothing_usable_is_named(history, runs):
    with pytest.raises(ValueError, match=re.escape("runs [1] has no ")):
        history(*(run_results({"a": 1}, **how) for how in runs))


def test_slots_are_not_shared(history):
    assert history(run_results({"a": (0, 2), "b": (0, 2)}), in_slots=True).seconds(A, None) == 200


@pytest.mark.parametrize(
    ("took", "before", "now", "seconds"),
    [(11, 100, 300, 31), (11, 100, 0, 1), (1, 0, 50, 6), (1, 1, 101, 11), (1, 1e9, 3e9, 3)],
    ids=["dearer", "to a view", "from a view", "too quick to tell", "quick, with a wild plan"],
)
def test_only_the_time_above_the_fixed_is_scaled(took, before, now, seconds):
    assert scaled(took, 1, before, now, lambda: 0.1) == pytest.approx(seconds)


def test_a_quick_nodes_noise_is_not_multiplied_when_it_loses_its_index():
    assert scaled(1.5, 1, 0.01, 10.01, lambda: 0.1) == pytest.approx(2.5)


def test_with_no_view_a_slow_node_is_not_taken_for_the_fixed_time():
    assert (fixed_time([], [600, 900]), fixed_time([2, 3, 9], [600])) == (1, 3)


def test_the_unit_is_checked():
    assert Dbt(DuckDB("x"), history="h").unit == "seconds"
    assert Dbt(BigQuery(), history="h").unit == "usd"
    for wrong in ({"unit": "usd"}, {"history": "h"}):
        with pytest.raises(ValueError, match="cost_per_hour needs a history, and a unit"):
            Dbt(cost_per_hour=3, **wrong)


ROWS = "select n, n % 7 as kind from t where n < {}"
SORTED = "select * from {} order by kind, n"
NEXT = "select n from t {% if is_incremental() %} where n > 99000 {% endif %}"
MAIN = {
    **model("inlined", "ephemeral", ROWS.format(10_000)),
    **table("middle", SORTED.format(ref("inlined"))),
    **table("top", SORTED.format(ref("middle"))),
    **view("staged", ROWS.format(100)),
    **table("apart", "select n from gone_since"),
    **table("old_name", SORTED.format("(select n, n as kind from t)")),
    **table("reworded", "select n + 1 as n from t"),
    **table("asking", "select n from t"),
    **model("growing", "incremental", NEXT),
}
TOOK = {"middle": 11, "top": 21, "staged": 1, "apart": 99, "old_name": 31, "reworded": 5}
TOOK |= {"asking": 2}


@pytest.fixture
def shop(tmp_path, monkeypatch):
    require_adapter("duckdb")
    files = project() | profile(type="duckdb", path="shop.duckdb") | {".gitignore": "*.duckdb"}
    repo = init(tmp_path / "shop", files | MAIN)
    with pytest.importorskip("duckdb").connect(repo / "shop.duckdb") as connection:
        connection.execute("CREATE TABLE t AS FROM range(100000) AS r(n)")
        for name in ("middle", "top"):
            connection.execute(f"CREATE TABLE {name} AS {ROWS.format(10_000)}")
        for name in ("reworded", "asking", "growing"):
            connection.execute(f"CREATE TABLE {name} AS FROM t")
    monkeypatch.chdir(repo)
    return repo


@pytest.mark.heavy
def test_a_branch_is_priced_from_the_callers_history(cli, repo, shop):
    edits = {
        **model("inlined", "ephemeral", ROWS.format(40_000)),
        **table("new_name", SORTED.format("(select n, n as kind from t)")),
        **table("reworded", "select n + 2 as n from t"),
        **table("added", "{% do run_query('select max(n) from t') %} select n from t order by -n"),
        **table("asking", "{% do run_query('select median(n) from t') %} select n from t"),
        "models/old_name.sql": None,
        "runs/0.json": run_results(dict.fromkeys(TOOK, 0.001), day=99),
    }
    branch(shop, "topic", edits)
    runs = [run_results(TOOK | {"growing": 2}, day) for day in range(8)]
    runs += [run_results({"growing": 72}, 3, full_refresh=True, select=["growing"])]
    write(shop, {f"runs/{at}.json": run for at, run in enumerate(runs)})
    estimator = Dbt(history="runs", cost_per_hour=7200, unit="usd", query_limit=100)
    estimate = estimate_in_worktree(estimator, ref="topic", timeout=300)
    found = estimate.metadata
    seconds = {name: amount / 2 for name, amount in found["breakdown"].items()}
    assert (estimate.unit, estimate.amount) == ("usd", pytest.approx(2 * sum(seconds.values())))
    kept = {"apart": 99, "staged": 1, "growing": 2, "new_name": 31, "reworded": 5, "inlined": 0}
    assert {name: seconds[name] for name in kept} == kept  # `apart` has no plan, and needs none
    assert 1.5 < (seconds["middle"] - 1) / 10 < 6
    assert 2 < (seconds["top"] - 1) / 20 < 6
    assert 10 < seconds["added"] < 300
    assert seconds["asking"] > 2.1  # which builds the same table as before
    assert 0 < found["spent_on_pricing"] < 100
    words = [found["confidence"][name] for name in ("apart", "top", "added")]
    assert words == ["measured", "scaled", "planned"]
    assert found["causes"]["top"] == found["causes"]["middle"] == ["inlined"]
    assert [name for name in seconds if "`verify`" in notes_on(estimate, name)] == [
        "new_name",
        "reworded",
    ]
    assert (found["runs_a_month"]["added"], found["monthly"]["apart"]) == (30, 30 * 2 * 99)
    assert found["monthly"]["growing"] == pytest.approx(2 * (30 * 2 + 30 / 7 * 72), rel=1e-4)

    plan = {"amount": estimate.amount, "unit": "usd", "metadata": found}
    halved = {"halved.sh": manifest(score=1, cost="4 usd")}
    commit(repo, {"plan.json": plan, "run.sh": manifest(score=0, cost="8 usd"), **halved})
    builder = f"cat > {shop}/brief; cp halved.sh run.sh"
    limits = policy(estimator="campaigns.as_planned", unit="usd")
    run(repo, ["main"], limits, builder=builder, iterations=2)
    assert "\n- apart: 5,940 usd\n" in (shop / "brief").read_text().partition("cost a month:")[2]
    saving = f"Saving: {sum(found['monthly'].values()) / 2:,.0f} usd a month (50.0%)"
    assert (saving in cli("show", repo).out, saving in cli("report", repo).out) == (True, True)


@pytest.mark.heavy
def test_a_wide_table_that_becomes_incremental_saves_and_its_reader_stays(shop):
    # The planner expects a fifth of the rows to pass this filter, and all do.
    wide = f"select n, {', '.join(f'n + {at} as c{at}' for at in range(20))} from t where n % 9 < 9"
    reader = f"select sum(c1) from {ref('wide')}"
    with pytest.importorskip("duckdb").connect(shop / "shop.duckdb") as connection:
        connection.execute(f"CREATE TABLE wide AS {wide}; CREATE TABLE reader AS SELECT 1")
    commit(shop, table("wide", wide) | table("reader", reader))
    lately = wide + "{% if is_incremental() %} and n > 99000 {% endif %}"
    branch(shop, "topic", model("wide", "incremental", lately, unique_key="n"))
    write(shop, {"run.json": run_results({"staged": 1, "wide": 101, "reader": 11})})
    estimator = Dbt(history="run.json", select="wide+")
    seconds = estimate_in_worktree(estimator, ref="topic", timeout=300).metadata["breakdown"]
    assert (seconds["wide"] < 50, seconds["reader"]) == (True, 11), seconds


@pytest.mark.heavy
def test_a_cause_is_given_once_with_a_count_of_the_nodes_below_it(shop):
    readers = {f"models/r{n}.sql": f"select * from {ref('apart')}" for n in range(5)}
    branch(shop, "topic", readers)
    with pytest.raises(
        CannotPriceError, match="That stops 5 below: r0, r1, r2 and 2 more"
    ) as caught:
        estimate_in_worktree(Dbt(), ref="topic", timeout=300)
    assert caught.value.message.count("cannot be priced") == 1
    assert sorted(caught.value.unpriced) == ["apart", "r0", "r1", "r2", "r3", "r4"]
    assert caught.value.message.endswith(f"\n{caught.value.advice}")


USERS = "select id from sales.users"
ON_A_CLOUD = {
    **project(),
    **view("staged", USERS),
    **table("facts", USERS),
    **table("joined", USERS),
}


def priced_on_a_cloud(server, folder, monkeypatch, target, *settings):
    """For each of `settings`, the estimate of a ref that reads 1 TiB in the place of 1 GiB."""
    require_adapter(target["type"])
    for name in ("facts", "joined"):
        server.execute(f"CREATE TABLE {name} AS SELECT 1 AS id", size=GIB)
    repo = init(folder / "repo", ON_A_CLOUD | profile(**target))
    git(repo, "switch", "--create", "topic")
    pairs = "select a.id from sales.users a join sales.users b on a.id < b.id"
    commit(repo, table("facts", "select id from sales.events") | table("joined", pairs))
    took = {"staged": 1, "facts": 3, "joined": 10}
    write(repo, {f"runs/{day}.json": run_results(took, day) for day in range(8)})
    monkeypatch.chdir(repo)
    with DbtRefs(Dbt(), repo) as refs:
        estimators = [Dbt(history="runs", **each) for each in settings]
        return [Pricer(each, refs).estimate(refs.candidate) for each in estimators]


@pytest.mark.heavy
def test_snowflake_is_priced_in_money_and_a_join_points_at_verify(snowflake, tmp_path, monkeypatch):
    target = {"type": "snowflake", "database": "shop", "schema": "sales", **snowflake.settings}
    money = {"cost_per_hour": 36, "unit": "usd"}
    seconds, usd = priced_on_a_cloud(snowflake, tmp_path, monkeypatch, target, {}, money)
    assert (seconds.unit, seconds.metadata["breakdown"]["facts"]) == ("seconds", 1 + 2 * 1024)
    assert (usd.unit, usd.metadata["monthly"]["facts"]) == ("usd", pytest.approx(30 * 20.49))
    assert "`verify`" in notes_on(usd, "joined")


@pytest.mark.heavy
def test_bigquery_keeps_the_dry_runs_dollars_or_prices_slots(bigquery, tmp_path, monkeypatch):
    target = {"type": "bigquery", "project": "shop", "dataset": "sales", "token": PASSWORD}
    target |= {
        "method": "oauth-secrets",
        "api_endpoint": f"http://127.0.0.1:{bigquery.server_port}",
    }
    slots = {"cost_per_hour": 0.036, "unit": "usd"}
    on_demand, by_slot = priced_on_a_cloud(bigquery, tmp_path, monkeypatch, target, {}, slots)
    assert (on_demand.unit, on_demand.metadata["breakdown"]["facts"]) == ("usd", 6.25)
    assert on_demand.metadata["monthly"]["facts"] == 30 * 6.25
    assert by_slot.metadata["breakdown"]["facts"] == pytest.approx((100 + 200 * 1024) / 100_000)
