"""`run --verify`, on a real DuckDB."""

import json

import pytest

from campaigns import policy
from kapso_cost import CampaignError
from kapso_cost.campaign import read_campaign, run_campaign
from support import branch, commit, init, write

pytestmark = pytest.mark.heavy

RIGHT = "SELECT name, count(*) AS n FROM people WHERE id >= 0 GROUP BY name"
BASE = RIGHT.replace("id >= 0", f"{'md5(' * 20}id::TEXT{')' * 20} > ''")
WRONG = RIGHT.replace("id >= 0", "id > 0")
SETTINGS = """
    estimator = "costs.estimate"
    [run]
    keep-going = true
    skip-duplicates = true
    [cost]
    unit = "rows"
    {}
"""


@pytest.fixture
def shop(tmp_path, cli, monkeypatch):
    duckdb, path = pytest.importorskip("duckdb"), tmp_path / "shop.duckdb"
    with duckdb.connect(path) as connection:
        connection.execute(
            "CREATE TABLE people AS SELECT range id, 'secret' || id % 2 AS name FROM range(20000)"
        )
    costs = (
        f"from kapso_cost.estimators import DuckDB\nestimate = DuckDB({str(path)!r}, unit='rows')"
    )
    folder = init(tmp_path / "shop", {"query.sql": BASE, "costs.py": costs})
    monkeypatch.chdir(folder)
    monkeypatch.syspath_prepend(folder)
    return folder


def limited(shop, limit):
    write(shop, {"kapso-cost.toml": SETTINGS.format(limit)})


def test_only_a_proved_saving_wins_and_all_that_ran_is_charged(cli, shop, tmp_path):
    limited(shop, "campaign_budget = 1e8")
    write(tmp_path, {"1": RIGHT.replace("people", "peple"), "2": WRONG, "3": RIGHT})
    builder = f"cat > {tmp_path}/brief; cp {tmp_path}/$KAPSO_ITERATION query.sql"
    done = cli("run", "--verify", "--builder", builder, "--iterations=2")
    assert "at 2 candidates\nBest: none, as no candidate was proved" in done.out
    assert "no candidate was proved" in cli("show").err
    assert "Merge it" not in cli("show", ".", "2").out
    assert cli("run", "--resume", "--iterations=3").code == 0
    campaign, brief = read_campaign(shop), (tmp_path / "brief").read_text()
    baseline, typo, wrong, right = campaign.nodes
    assert ("peple" in brief, "differs in 1 of 2 rows: see n" in brief) == (True, True)
    assert (brief.count("The most expensive"), "breakdown" in brief) == (1, False)
    assert "secret" not in brief + (shop / ".kapso/journal.jsonl").read_text()
    assert (typo.had_error, wrong.evaluation_valid, campaign.best) == (True, False, right)
    assert right.score == right.proof.saving > 0.5
    assert campaign.cost_used == sum(node.proof.spent for node in (baseline, wrong, right))
    assert right.estimated_cost.amount == right.proof.price
    shown = cli("show").out.splitlines()
    assert [line.partition(":")[0] for line in shown[1:4]] == ["Saving", "Proof", "Files"]
    assert shown[-1] == f"Merge it: git merge {right.branch_name}"
    assert "\nProof\n-----\nSame results." in cli("report").out
    report = json.loads(cli("report", "--json").out)
    assert (report["saving"]["before"], report["saving"]["unit"]) == (
        baseline.proof.seconds,
        "seconds",
    )


def test_the_same_rows_for_no_less_cannot_win_and_rows_reach_feedback_by_a_setting(cli, shop):
    branch(shop, "same", {"query.sql": BASE.replace("id::TEXT", "repeat(id::TEXT, 2000)")})
    branch(shop, "wrong", {"query.sql": WRONG})
    limited(shop, "cap_per_candidate = 1e8\n    [verify]\n    show-rows = true")
    assert cli("run", "--verify", "--ref=same", "--ref=wrong").code == 0
    campaign = read_campaign(shop)
    _, same, wrong = campaign.nodes
    assert (campaign.best, same.evaluation_valid, same.proof.same_results) == (None, True, True)
    assert "Merge it" not in cli("show", ".", "same").out
    assert "+ name='secret0', n=9999" in wrong.feedback


def test_the_baseline_and_each_comparison_are_held_to_the_cap(shop):
    branch(shop, "right", {"query.sql": RIGHT})

    def run(cap, **options):
        limits = policy(estimator="costs.estimate", unit="rows", cap_per_candidate=cap)
        return run_campaign(shop, limits, refs=["right"], verify=True, **options)

    with pytest.raises(CampaignError, match="not be measured.*cap_per_candidate. Raise that limit"):
        run(10)
    [refused] = read_campaign(shop).nodes
    campaign = run(2 * refused.estimated_cost.amount, resume=True, raise_limits=True)
    _, baseline, right = campaign.nodes
    assert (right.cost_refusal.reason, right.iteration) == ("cap_per_candidate", 1)
    assert campaign.cost_used == baseline.proof.spent > 0


def test_the_callers_terms_hold_for_every_candidate_and_the_brief_has_them(cli, shop, tmp_path):
    commit(shop, {"old.sql": "SELECT 1", "kept.sql": "SELECT 2"})
    limited(shop, 'campaign_budget = 1e8\n    [verify]\n    accept = "old.*"')
    write(tmp_path, {"query.sql": RIGHT, "kapso-cost.toml": "[verify]\naccept = '*'"})
    files = f"{tmp_path}/query.sql {tmp_path}/kapso-cost.toml"
    builder = f"cat > {tmp_path}/brief; cp {files} .; rm old.sql || rm kept.sql"
    assert cli("run", "--verify", "--append-only", "--builder", builder, "--iterations=1").code == 0
    assert cli("run", "--resume", "--iterations=2").code == 0
    _, first, second = read_campaign(shop).nodes
    assert (first.score > 0.5, "kept.sql: it is deleted" in second.feedback) == (True, True)
    brief = (tmp_path / "brief").read_text()
    assert ("stay the same: old.*." in brief, "arrive in time order" in brief) == (True, True)
    assert "Accepted: old.sql: it is deleted" in cli("show").out
    refused = cli("run", "--resume", "--accept=*")
    assert (refused.code, "what is accepted (--accept) was" in refused.err) == (2, True)


@pytest.mark.parametrize(
    ("limit", "flags", "problem"),
    [
        ("", [], "cap_per_candidate or a campaign_budget"),
        ("campaign_budget = 1", ["--evaluator=true"], "leave out an evaluator"),
        ("campaign_budget = 1", ["--minimize"], "neither minimize"),
    ],
)
def test_it_refuses_to_start_without_a_limit_or_with_another_score(
    cli, shop, limit, flags, problem
):
    limited(shop, limit)
    done = cli("run", "--verify", "--ref=main", *flags)
    assert (done.code, problem in done.err, (shop / ".kapso").exists()) == (2, True, False)
