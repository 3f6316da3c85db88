"""A scripted agent that rewrites SQL, makes mistakes, and uses what its brief offers."""

import json

import pytest

from campaigns import manifest, policy, run
from kapso_cost.campaign import read_campaign
from support import COMMAND, commit, write

COSTS = """
    from pathlib import Path
    from kapso_cost.estimators import DuckDB
    estimate = DuckDB(Path(__file__).with_name("shop.duckdb"), files="*.sql", unit="rows")
"""
SETTINGS = """
    estimator = "costs.estimate"
    cost.unit = "rows"
    run = {keep-going = true, max-failures = 2}
"""
PRICE = r"""sh -c "$(sed -n 's/^To price your edit.*`\(.*\)`$/\1/p' "$BRIEF")" """


def test_a_typo_costs_one_turn_and_the_next_brief_has_the_databases_words(
    cli, repo, tmp_path, monkeypatch
):
    duckdb = pytest.importorskip("duckdb")
    commit(repo, {"big.sql": "SELECT sum(n) FROM t", "small.sql": "SELECT 1"})
    write(repo, {"costs.py": COSTS, "kapso-cost.toml": SETTINGS})  # as `init` leaves them
    with duckdb.connect(repo / "shop.duckdb") as connection:
        connection.execute("CREATE TABLE t AS SELECT range AS n FROM range(5000)")
    agent = f"""
        BRIEF={tmp_path}/brief$KAPSO_ITERATION; cat > $BRIEF
        echo 'SELECT sum(totl) FROM t' > big.sql
        if [ $KAPSO_ITERATION = 2 ]; then
            echo 'SELECT 2' > big.sql; cd src
            ({PRICE}; {COMMAND} history; {COMMAND} show .. 0) > {tmp_path}/seen
            {COMMAND} try --uncommitted --json
        fi
    """
    monkeypatch.chdir(repo)
    done = cli("run", "--builder", agent, "--iterations=9", "--evaluator", manifest(score=1))
    assert (done.code, "2 failures in a row" in done.err) == (2, True)
    assert [node.score for node in read_campaign(repo).nodes] == [None, 1, None, None]
    assert "exclude=" not in (tmp_path / "brief2").read_text()  # which is advice for its owner
    assert (
        json.loads(read_campaign(repo).nodes[1].solution)["amount"] == read_campaign(repo).cost_used
    )
    first, second, seen = ((tmp_path / name).read_text() for name in ("brief1", "brief2", "seen"))
    assert "The most expensive of 2 items, by their cost a run:\n- big.sql: " in first
    assert 'column "totl" not found' in second
    assert ("big.sql" in seen.partition("node  branch")[0], "+SELECT sum(totl)" in seen) == (
        True,
        True,
    )
    assert cli("show").out.splitlines()[1].endswith(", as estimated")


def test_feedback_tells_the_candidates_fault_from_an_outage(repo):
    limits = policy(estimator="campaigns.fails")
    typo, outage = (n.feedback for n in run(repo, ["main", "dear"], limits, keep_going=True).nodes)
    assert (typo.startswith("It cannot be priced"), typo.endswith("its words")) == (True, True)
    assert outage.startswith("It has no estimate")


def test_the_pricing_command_finds_a_python_callers_estimator(repo, tmp_path):
    agent = f"""BRIEF={tmp_path}/brief; cat > $BRIEF; echo '{{"amount": 5}}' > plan.json; {PRICE}"""
    [node] = run(repo, config=policy(), builder=agent, iterations=1, timeout=None).nodes
    assert "+3 credits (+150.0%)" in node.solution
