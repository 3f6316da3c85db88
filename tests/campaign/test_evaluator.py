import contextlib
import json
import sys

import pytest

from campaigns import candidates, manifest, policy, run
from kapso_cost.campaign import read_campaign
from kapso_cost.campaign.steps.output import error_in
from kapso_cost.worktree.trees import Trees
from support import alive, branch, commit, output, python, write

MEASURED = manifest(score=0.5, cost="1.5 credits")
SEVEN = manifest(score=1, cost="7 credits")
KILL_SUPERVISOR = "kill -9 $SUPERVISOR; sleep 99"
RUNS = {
    "the last line": (manifest(score=9, cost="9 credits") + MEASURED + "echo bye", 0.5, 1.5, ""),
    "not stderr": (f"{MEASURED}({manifest(score=9)}) >&2", 0.5, 1.5, ""),
    "not mid-line": (MEASURED + "echo 'see KAPSO_EVAL_MANIFEST {}'", 0.5, 1.5, ""),
    "after a colour": (f"printf '\\033[32m'; {SEVEN}", 1, 7, ""),
    "in colour": (f"printf '\\033[1m%s\\033[0m\\n' \"$({SEVEN})\"", 1, 7, ""),
    "after a bar with no newline": (f"printf '99%%|###|'; {SEVEN}", 1, 7, ""),
    "after a logging prefix": (f"printf 'INFO:root:'; {SEVEN}", 1, 7, ""),
    "mentioned": (MEASURED + "echo 'a KAPSO_EVAL_MANIFEST {\"score\": 3} line'", 0.5, 1.5, ""),
    "only on stderr": (f"echo hello; ({SEVEN}) >&2", 1, 7, ""),
    "only its cost on stderr": (f"({SEVEN}) >&2; {manifest(score=3)}", 3, 7, ""),
    "the cost, then the score": (manifest(cost="7 credits") + manifest(score=3), 3, 7, ""),
    "a cost, then a torn line": (SEVEN + "printf 'KAPSO_EVAL_MANIFEST {'", None, 7, "malformed"),
    "a cost, then a bad one": (SEVEN + manifest(score=1, cost="x"), None, 7, "malformed"),
    "only stdout": ("echo Please log in; exit 1", None, 2, "Its last output: Please log in"),
    "a lost supervisor": (manifest(cost="0 credits") + KILL_SUPERVISOR, None, 2, "supervising"),
    "after a progress bar": (f"printf '99%%\\r'; {MEASURED}", 0.5, 1.5, ""),
    "across chunks": (f"head -c 1048570 /dev/zero; echo; {MEASURED}", 0.5, 1.5, ""),
    "bad bytes": (f"printf '\\377\\376\\n'; printf '\\377' >&2; {MEASURED}", 0.5, 1.5, ""),
    "a lone surrogate": (manifest(score=1, note="\ud800"), 1, 2, ""),
    "zero": (manifest(score=0, cost="0 credits"), 0, 0, ""),
    "only a cost": (manifest(cost="1 credits"), None, 1, "has a score"),
    "silence": ("true", None, 2, "starts with KAPSO_EVAL_MANIFEST"),
    "a malformed cost": (manifest(score=1, cost="lots"), None, 2, "'lots' is malformed"),
    "another unit": (manifest(score=1, cost="1 usd"), None, 2, "not in the campaign's unit"),
    "not JSON": (MEASURED + "echo 'KAPSO_EVAL_MANIFEST {oops'", None, 2, "line is malformed"),
    "not an object": ("echo KAPSO_EVAL_MANIFEST 5", None, 2, "must be a mapping"),
    "endless": ("printf 'KAPSO_EVAL_MANIFEST '; head -c 2M /dev/zero", None, 2, "limit of 1 MiB"),
    "NaN": (manifest(score=float("nan"), cost="1 credits"), None, 1, "must be a number"),
    "a boolean": (manifest(score=True), None, 2, "must be a number"),
    "a failure": (MEASURED + "echo 'no quota' >&2; exit 3", None, 1.5, "no quota"),
    "killed from outside": (manifest(cost="0.1 credits") + "kill -9 $$", None, 2, "exited 137"),
    "ended by timeout": (manifest(cost="0.1 credits") + "timeout 0.01 sleep 9", None, 2, "124"),
    "killed under Python": (manifest(cost="0.1 credits") + "exit $((256 - 9))", None, 2, "247"),
    "killed above its estimate": (SEVEN + "kill -9 $$", None, 7, "exited 137"),
    "an exit code that is no signal": (MEASURED + "exit 255", None, 1.5, "exited 255"),
    "invalid": (manifest(score=9, valid=False, feedback="3 rows differ"), None, 2, "3 rows differ"),
    "invalid, in mid-line": (f"{SEVEN}printf INFO:; {manifest(valid=False)}", None, 7, "false"),
    "invalid, as text": (manifest(score=9, valid="False", feedback=["é"]), None, 2, '["é"]'),
    "invalid, as a number": (manifest(score=9, valid=0), None, 2, "false"),
    "another use of the word": (manifest(score=9, valid=0.5), 9, 2, ""),
    "feedback, then a failure": (manifest(feedback="No rows") + "exit 1", None, 2, "} No rows"),
    "a crash": ("kill -9 $PPID $$", None, 2, "The evaluation"),
}


def test_whatever_a_run_prints_it_is_charged_and_the_campaign_goes_on(repo):
    refs = candidates(repo, *((2, script) for script, *_ in RUNS.values()))
    campaign = run(repo, refs, evaluator="SUPERVISOR=$PPID sh run.sh")
    for node, (name, (_, score, charge, feedback)) in zip(
        campaign.nodes, RUNS.items(), strict=True
    ):
        assert (node.score, node.cost.amount) == (score, charge), name
        assert feedback in node.feedback, name
        assert node.evaluation_valid == (score is not None or name in ("only a cost", "silence"))
    assert read_campaign(repo) == campaign


def test_a_run_that_a_signal_ends_is_charged_at_least_its_estimate(repo):
    [node] = run(repo, ["dear"], evaluator=manifest(cost="0.1 credits") + "kill -9 $$").nodes
    assert (node.returncode, node.cost.amount) == (-9, 6)


@pytest.mark.parametrize(
    ("command", "returncode"),
    [
        ("sh killed.sh 2>&1 | tee log", 137),
        ("sh killed.sh | cat | tee log; touch $KAPSO_ARTIFACTS_DIR/cleaned", 137),
        ("set -eu; (cd . && sh killed.sh | tee log); true", 137),
        ("trap 'touch $KAPSO_ARTIFACTS_DIR/cleaned' EXIT; sh killed.sh | tee log", 137),
        ("timeout 0.1 sleep 9 | cat; sh fine.sh", 124),
        ("sh fine.sh | tee log; yes | head -1 && touch $KAPSO_ARTIFACTS_DIR/cleaned", 0),
        ("timeout 0.01 sleep 9; sh fine.sh | cat; false | cat; false; test $? = 1", 0),
        ("sh fine.sh | cat; exit 3", 3),
        ("(sh fine.sh; exit 3) 2>&1 | tee log", 3),
    ],
)
def test_a_signal_anywhere_in_a_pipeline_counts_but_for_sigpipe(repo, command, returncode):
    report = manifest(score=1, cost="1 credits")
    files = {"plan.json": {"amount": 8}, "fine.sh": report, "killed.sh": report + "kill -9 $$"}
    branch(repo, "piped", files)
    [node] = run(repo, ["piped"], evaluator=command).nodes
    assert (node.returncode, node.score) == (returncode, None if returncode else 1)
    assert node.cost.amount == (8 if returncode > 100 else 1)
    assert len(list(repo.glob(".kapso/*/0.artifacts/cleaned"))) == ("cleaned" in command)


TRACEBACK = """An earlier error
Traceback (most recent call last):
  File "evaluate.py", line 3, in <module>
    rows = connection.sql(query)
           ^^^^^^^^^^^^^^^^^^^^^
duckdb.Unbound: No column "totl"

LINE 1: SELECT totl FROM errors
               ^^^^
"""


@pytest.mark.parametrize(
    ("stderr", "error"),
    [
        (TRACEBACK, 'duckdb.Unbound: No column "totl"\nLINE 1: SELECT totl FROM errors'),
        ("Hello\nERROR: no x\nLINE 1: x\n   ^\nHINT: y", "ERROR: no x\nLINE 1: x\nHINT: y"),
        ("TypeError: no x\n  at onError\nNode.js", "TypeError: no x\n  at onError\nNode.js"),
        ("Starting\nno quota\n~~~^^^\n=====\n", "no quota"),
        ("^^^^^^", ""),
    ],
    ids=range(5),
)
def test_the_feedback_of_a_failed_run_is_its_error(stderr, error):
    assert error_in(stderr) == error


def test_a_run_past_its_deadline_is_ended_and_charged_at_least_its_estimate(repo, tmp_path):
    script = f"{MEASURED}setsid sleep 99 & echo $! > {tmp_path}/pid; trap '' TERM; sleep 99"
    lines = []
    [node] = run(repo, candidates(repo, (2, script)), deadline=1, on_line=lines.append).nodes
    assert (node.score, node.evaluation_valid, node.cost.amount) == (None, False, 2)
    assert "node 0 evaluation was killed at its 1s deadline" in lines[1]
    assert not alive((tmp_path / "pid").read_text())


def test_a_cost_that_python_printed_survives_a_kill(repo, monkeypatch):
    monkeypatch.delenv("PYTHONUNBUFFERED", raising=False)
    code = """import os; print('KAPSO_EVAL_MANIFEST {"cost": "7 credits"}'); os.abort()"""
    refs = candidates(repo, (2, f"ulimit -c 0; {sys.executable} <<'END'\n{code}\nEND"))
    assert run(repo, refs).cost_used == 7


def test_a_registered_evaluator_keeps_its_folder_and_its_manifest(repo):
    fields = {"score": 1, "fidelity": "full", "seed": 7, "cost": "1 credits"}
    commit(repo, {"kapso_evaluation/score.sh": manifest(**fields)})
    branch(repo, "edits", {"kapso_evaluation/score.sh": manifest(score=9)})
    branch(repo, "adds", {"kapso_evaluation/conftest.py": ""})
    campaign = run(repo, ["edits", "adds", "main"], evaluator="sh kapso_evaluation/score.sh")
    for node in campaign.nodes[:2]:
        assert (node.score, node.evaluation_valid, node.cost) == (None, False, None)
        assert "changed kapso_evaluation/" in node.evaluation_integrity_error
    assert (campaign.nodes[2].manifest, campaign.cost_used) == (fields, 1)


def test_a_candidates_bytecode_is_no_tampering_and_never_runs(repo):
    branch(repo, "cached", {"kapso_evaluation/__pycache__/score.cpython-311.pyc": b"forged"})
    [node] = run(repo, ["cached"], evaluator="find . -name '*.pyc'").nodes
    assert (node.evaluation_valid, node.evaluation_output) == (True, "")


@pytest.mark.parametrize("word", ["running evaluation", "ran in", "scored"])
def test_a_paid_run_is_kept_when_on_line_raises(repo, word):
    def on_line(line):
        if word in line:
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        run(repo, candidates(repo, (2, SEVEN), (2, SEVEN)), on_line=on_line)
    assert [(node.score, node.cost.amount) for node in read_campaign(repo).nodes] == [(1, 7)]


def test_a_run_is_on_disk_before_its_worktree_is_removed(repo, monkeypatch):
    lend, seen = Trees.lend, []

    @contextlib.contextmanager
    def watched(*args):
        with lend(*args) as worktree:
            yield worktree
            seen.append(read_campaign(repo).nodes[0])

    monkeypatch.setattr(Trees, "lend", watched)
    run(repo, candidates(repo, (2, SEVEN)))
    assert (seen[-1].ending, seen[-1].cost.amount, seen[-1].manifest["score"]) == (
        "completed",
        7,
        1,
    )


def test_a_candidate_with_nothing_to_run_is_not_charged(repo):
    campaign = run(repo, ["main"], evaluator=None)
    assert "no kapso_evaluation/evaluate.py" in campaign.nodes[0].feedback
    assert campaign.cost_used == 0


def test_each_run_has_a_clean_worktree(repo):
    script = (
        f"test ! -e left && grep -q amount plan.json && touch left && : > plan.json && {MEASURED}"
    )
    refs = candidates(repo, (2, script), (2, script + "true"))
    assert [node.score for node in run(repo, refs).nodes] == [0.5, 0.5]


def test_names_are_stripped_then_overridden_then_defaulted(repo, tmp_path, monkeypatch):
    for name in ("SECRET", "REFILLED", "LANE", "KEPT"):
        monkeypatch.setenv(name, "inherited")
    params = {
        "cost": policy().model_dump(),
        "env_strip": ["SECRET", "REFILLED"],
        "session_env_defaults": {"REFILLED": "default", "KEPT": "default", "THREADS": 4},
        "expansion_lane_env": [{"LANE": "zero"}],
    }
    write(tmp_path, {"kapso.yaml": {"modes": {"A": {"search_strategy": {"params": params}}}}})
    refs = candidates(repo, (1, 'echo "${SECRET-gone} $REFILLED $LANE $KEPT $THREADS"'))
    [node] = run(repo, refs, tmp_path / "kapso.yaml").nodes
    assert node.evaluation_output == "gone default zero inherited 4"


@pytest.mark.heavy
def test_output_goes_to_a_log_and_is_not_kept_in_memory(repo):
    candidates(repo, (2, f"{MEASURED}head -c 300M /dev/zero"))
    code = """
        import resource, sys, campaigns
        peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        before = peak()
        print([campaigns.run(sys.argv[1], ["c0"]).best.score, peak() - before])
    """
    score, growth = json.loads(output(python(code, repo)))
    [log] = repo.glob(".kapso/*/0.evaluator.stdout")
    assert (score, growth < 50, log.stat().st_size > 300 * 2**20) == (0.5, True, True)
    log.unlink()
