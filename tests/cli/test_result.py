"""What `show` and the report tell someone who decides whether to merge."""

import json

import pytest

from campaigns import manifest, policy, run, saved
from support import branch, commit, git, write


def campaign(repo, before, after, unit="usd", costs=({}, {})):
    def files(plan, score, cost):
        return {"plan.json": {"unit": unit, **plan}, "run.sh": manifest(score=score, **cost)}

    commit(repo, files(before, 0, costs[0]))
    branch(repo, "cheap", files(after, 1, costs[1]))
    run(repo, ["main", "cheap"], policy(estimator="campaigns.as_planned", unit=unit))


def prove(repo, unit, *items):
    """Give the campaign's two nodes the proofs that `--verify` would."""
    checkpoint = saved(repo)
    checkpoint["setup"]["verify"] = True
    baseline, winner = checkpoint["strategy_state"]["node_history"]
    proof = {"unit": unit, "cap": 9, "price": 3, "spent": 1.5}
    whole = {"name": "all", "status": "new", "measured": 4}
    baseline |= {"is_baseline": True, "proof": proof | {"items": [whole]}}
    winner["proof"] = proof | {"items": items}
    write(repo, {".kapso/run_state.json": checkpoint})


def item(name, base_seconds, seconds, status="same", **fields):
    times = {"base_seconds": base_seconds, "seconds": seconds}
    return dict(name=name, status=status, rows=1, **times, **fields)


def test_every_changed_file_is_listed_before_the_diff_that_is_cut(cli, repo, tmp_path):
    pytest.importorskip("matplotlib")
    commit(repo, {"z tests/schema.yml": "a test\n" * 30})
    git(repo, "switch", "--create", "many")
    git(repo, "rm", "-r", "z tests")
    commit(repo, {f"new/{n}": "line\n" for n in range(60)} | {"run.sh": manifest(score=1)})
    git(repo, "switch", "main")
    run(repo, ["many"])
    report = cli("report", repo, "--html", "page.html").out
    for text in (cli("show", repo).out, report, (tmp_path / "page.html").read_text()):
        listed = text.partition("diff --git")[0]
        assert (listed.count("added    new/"), "deleted  z tests/schema.yml" in listed) == (
            60,
            True,
        )
    assert json.loads(cli("report", repo, "--json").out)["files"]["z tests/schema.yml"] == "deleted"


@pytest.mark.parametrize(
    ("costs", "month", "one_run"),
    [
        (({}, {}), "30 usd a month (10.0%), from 300 to 270", "from 10 to 5, as estimated"),
        (({"cost": "8 usd"}, {"cost": "2 usd"}), "225 usd a month (75.0%)", "to 2, as measured"),
    ],
)
def test_it_leads_with_money_a_month(cli, repo, costs, month, one_run):
    before = {"amount": 10, "metadata": {"monthly": {"a": 100, "b": 200}}}
    after = {"amount": 5, "metadata": {"monthly": {"a": 70, "b": 200}}}
    campaign(repo, before, after, costs=costs)
    first, second = cli("show", repo).out.splitlines()[1:3]
    assert first.startswith(f"Saving: {month}")
    assert (first.endswith("as forecast"), second.endswith(one_run)) == (True, True)


def test_a_proved_month_is_each_items_cost_times_its_share_of_time_saved(cli, repo):
    monthly = {"faster": 400, "slower": 100, "dropped": 100, "untimed": 50, "unreached": 350}
    after = {"amount": 5, "metadata": {"breakdown": {"untimed": 5}}}
    campaign(repo, {"amount": 10, "metadata": {"monthly": monthly}}, after)
    prove(
        repo,
        "usd",
        item("faster", 8, 2, base_measured=3, measured=1),  # saves 300
        item("slower", 2, 3),  # costs 50 more
        item("dropped", 2, None, "accepted", reason="it is deleted"),  # saves 100
        item("untimed", 2, None, "accepted"),
        item("added", None, 1, "new"),  # costs 50, as 12 seconds cost 600
    )
    lines = cli("report", repo).out.splitlines()[2:8]
    assert lines[0] == "Saving: 300 usd a month (30.0%), from 1,000 to 700, as forecast."
    assert lines[2].startswith("Proof: the same results in faster")
    assert lines[3:] == [
        "Accepted: dropped: it is deleted.",
        "Accepted: untimed.",
        "Search: 15 usd, paid once and repaid in 2 days.",
    ]
    assert json.loads(cli("report", repo, "--json").out)["monthly_saving"]["amount"] == 300


def test_a_unit_of_millions_is_written_out(cli, repo):
    campaign(repo, {"amount": 4}, {"amount": 3}, "million rows")
    prove(repo, "million rows", item("a", 1, 0.1, base_measured=0.756, measured=0.00222))
    shown = cli("report", repo).out.partition("\nCampaign\n")[0].replace('million rows"', "")
    assert ("2,220 rows" in shown, "million rows" in shown) == (True, False)
