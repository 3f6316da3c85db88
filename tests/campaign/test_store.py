"""The journal and the checkpoint: when each is written, and what damage to them does."""

import copy
import json
import os
import random

import pytest

from campaigns import candidates, manifest, run, saved
from kapso_cost import CampaignError, KapsoCostError
from kapso_cost.campaign import read_campaign
from support import write

SCORES = manifest(score=1, cost="3 credits")


def stages(repo):
    return [node["stage"] for node in saved(repo)["strategy_state"]["node_history"]]


def test_a_small_checkpoint_has_every_change_before_it_is_announced(repo):
    seen = []
    run(repo, candidates(repo, (2, SCORES)), on_line=lambda _: seen.extend(stages(repo)))
    assert seen == ["evaluating", "evaluated", "done"]


def test_a_charge_is_flushed_to_the_disk_before_its_evaluator_starts(repo, tmp_path, monkeypatch):
    """A power failure keeps only what was flushed, so the evaluator is shown just that."""
    journal, flushed = repo / ".kapso/journal.jsonl", tmp_path / "flushed"

    def watching(flush):
        def watched(descriptor):
            flush(descriptor)
            if journal.exists() and os.path.samestat(os.fstat(descriptor), journal.stat()):
                flushed.write_bytes(journal.read_bytes())

        return watched

    for name in ("fsync", "fdatasync"):
        monkeypatch.setattr(os, name, watching(getattr(os, name)))
    [node] = run(repo, ["main"], evaluator=f"grep -c Admitted {flushed}").nodes
    assert node.evaluation_output == "1"
    assert flushed.read_bytes() == journal.read_bytes()


def test_a_large_checkpoint_lags_but_no_reader_does_and_it_ends_whole(repo):
    seen = []

    def look(_):
        seen.append((stages(repo), read_campaign(repo).nodes[-1].stage))

    campaign = run(repo, ["main"], evaluator=SCORES, goal="long " * 2**22, on_line=look)
    assert seen == [([], "evaluating"), ([], "evaluated"), ([], "done")]
    assert (stages(repo), read_campaign(repo)) == (["done"], campaign)


@pytest.fixture
def lagging(repo):
    """A campaign whose two nodes are only in its journal."""
    run(repo, candidates(repo, (2, SCORES), (2, SCORES)))
    state = saved(repo) | {"journal_bytes": 0, "stopped_reason": None}
    write(repo, {".kapso/run_state.json": state | {"strategy_state": {"node_history": []}}})
    return repo / ".kapso/journal.jsonl"


def test_a_resume_goes_on_from_the_last_whole_line(repo, lagging):
    lagging.write_bytes(lagging.read_bytes()[:-9])
    assert [node.stage for node in read_campaign(repo).nodes] == ["done", "evaluated"]
    campaign = run(repo, resume=True)
    assert ([node.score for node in campaign.nodes], campaign.cost_used) == ([1, 1], 6)
    assert len([json.loads(line) for line in lagging.read_text().splitlines()]) == 8


@pytest.mark.parametrize(
    "damage", [lambda ls: ["{\n", *ls], lambda ls: ls[1:], lambda ls: [*ls[:2], *ls[1:]]]
)
def test_a_damaged_journal_is_named(repo, lagging, damage):
    lagging.write_text("".join(damage(lagging.read_text().splitlines(keepends=True))))
    with pytest.raises(CampaignError, match="journal.jsonl is corrupt"):
        run(repo, resume=True)


def test_a_checkpoint_that_has_lost_its_journal_resumes_with_a_warning(repo):
    run(repo, ["main"])
    state = saved(repo) | {"stopped_reason": None}
    write(repo / ".kapso", {"run_state.json": state, "journal.jsonl": ""})
    with pytest.raises(CampaignError, match="journal.jsonl is corrupt.*shorter"):
        read_campaign(repo)
    write(repo / ".kapso", {"journal.jsonl": None})
    with pytest.warns(UserWarning, match="journal.jsonl is missing"):
        assert run(repo, ["dear"], resume=True) == read_campaign(repo)


def places(value, path=()):
    members = enumerate(value) if isinstance(value, list) else ()
    for key, member in value.items() if isinstance(value, dict) else members:
        yield (*path, key)
        yield from places(member, (*path, key))


WRONG = [None, True, -1, 7, 10**400, "INFINITE", "", "\0", "\ud800", "evaluating", [], {}]


@pytest.mark.heavy
def test_no_damage_to_a_checkpoint_gives_a_raw_error(cli, repo):
    run(repo, candidates(repo, (2, SCORES)))
    sound, journal = saved(repo), (repo / ".kapso/journal.jsonl").read_bytes()
    rng = random.Random(0)
    cases = [(place, value) for place in places(sound) for value in WRONG]
    for number, ((*parents, key), value) in enumerate(rng.sample(cases, 300)):
        state = owner = copy.deepcopy(sound)
        for parent in parents:
            owner = owner[parent]
        owner[key] = value
        text = json.dumps(state).replace('"INFINITE"', "1e999")
        write(repo / ".kapso", {"run_state.json": text, "journal.jsonl": journal})
        done = cli(rng.choice(["history", "report", "watch"]), repo)
        assert done.code == 0 or "run_state.json" in done.err, (parents, key, value)
        if done.code == 0 and number % 4 == 0:
            try:
                run(repo, resume=True)
            except KapsoCostError as error:
                assert "cannot resume with other settings" in str(error)  # noqa: PT017
