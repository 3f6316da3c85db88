"""What the user, the machine and git can do to a campaign from outside."""

import contextlib
import errno
import os
import signal
import subprocess

import psutil
import pytest

from campaigns import candidates, manifest, policy, run, saved, store_four
from kapso_cost import CampaignError, EstimatorError, KapsoCostError
from kapso_cost.campaign import read_campaign
from kapso_cost.campaign.model.events import RunEnded
from kapso_cost.campaign.store.journal import Journal
from support import alive, commit, git, output, python, snapshot, wait_for_text, write

SEVEN = manifest(score=1, cost="7 credits")


def prune(repo, *branches):
    git(repo, "branch", "--delete", "--force", *branches)
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")


def test_git_clean_loses_nothing_and_lets_no_second_run_in(repo):
    def clean_and_run_again(line):
        if "node 1 estimated" in line:
            git(repo, "clean", "-xfd")
            with pytest.raises(CampaignError, match="is being run by"):
                run(repo, ["main"])

    refs = candidates(repo, (2, SEVEN), (2, SEVEN), (2, f"git -C {repo} clean -xfdq; {SEVEN}"))
    campaign = run(repo, refs, on_line=clean_and_run_again)
    assert (campaign.cost_used, read_campaign(repo)) == (21, campaign)
    assert (saved(repo, "status.json")["state"], git(repo, "status", "--porcelain")) == ("done", "")
    assert "7 credits" in next(repo.glob(".kapso/*/2.evaluator.stdout")).read_text()


def test_the_folder_for_artifacts_comes_back_after_a_git_clean(repo):
    script = f"""git -C {repo} clean -xfdq
    until echo model > $KAPSO_ARTIFACTS_DIR/weights; do sleep 0.01; done"""
    run(repo, candidates(repo, (2, script)), deadline=20)
    assert [path.read_text() for path in repo.glob(".kapso/*/0.artifacts/*")] == ["model\n"]


def test_a_campaign_moves_aside_for_anothers_files(repo, tmp_path):
    theirs = snapshot(store_four(tmp_path / "theirs") / ".kapso")
    swap = f"mv {tmp_path}/theirs/.kapso/run_state.json {repo}/.kapso/; {SEVEN}"
    with pytest.raises(CampaignError, match="has moved to") as raised:
        run(repo, candidates(repo, (2, swap), (2, SEVEN)))
    assert theirs.items() <= snapshot(repo / ".kapso").items()
    [moved] = repo.glob(".kapso/*/.kapso")
    assert (str(moved) in str(raised.value), read_campaign(moved).cost_used) == (True, 7)


def test_sigterm_to_every_process_ends_the_evaluator_and_records_its_cost(repo, tmp_path):
    deaf = f"trap '' TERM; {SEVEN}echo $$ > {tmp_path}/pid; exec sleep 99"
    refs = candidates(repo, (2, deaf), (2, SEVEN))
    with python(
        "import sys, campaigns; campaigns.run(sys.argv[1], sys.argv[2:])", repo, *refs
    ) as host:
        pid = wait_for_text(tmp_path / "pid")
        for process in [*psutil.Process(host.pid).children(recursive=True), host]:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.terminate()
    assert (host.returncode, alive(pid)) == (-signal.SIGTERM, False)
    assert [(node.ending, node.cost.amount) for node in read_campaign(repo).nodes] == [
        ("interrupted", 7)
    ]
    assert saved(repo, "status.json")["error"] == "interrupted"


def test_a_pruned_commit_costs_that_candidate_only(repo):
    refs = candidates(repo, (2, SEVEN), ("no number", SEVEN), (2, SEVEN + "true"))
    with pytest.raises(EstimatorError):
        run(repo, refs)
    prune(repo, "c0", "c1")
    campaign = run(repo, refs, resume=True)
    assert [node.score for node in campaign.nodes] == [1, None, 1]
    assert campaign.nodes[1].feedback == "Its commit is no longer in the repository."


def test_the_parent_is_the_best_whose_commit_exists(repo):
    run(repo, candidates(repo, (2, manifest(score=1)), (2, manifest(score=2))))
    prune(repo, "c1")
    node = run(repo, resume=True, builder="touch new", iterations=3).nodes[2]
    assert (node.parent_node_id, node.score) == (0, 1)


def test_a_pruned_baseline_is_replaced_with_a_warning(repo):
    commit(repo, {"run.sh": "false"})
    run(repo, ["dear"])
    git(repo, "commit", "--amend", "--message", "Reworded")
    prune(repo, "dear")
    with pytest.warns(UserWarning, match="main takes its place"):
        node = run(repo, resume=True, builder="true", iterations=2).nodes[1]
    assert (node.parent_commit, node.returncode) == (git(repo, "rev-parse", "main"), 1)


@pytest.mark.parametrize("enabled", [True, False])
def test_a_candidate_that_cannot_be_checked_out_costs_only_itself(repo, enabled):
    head = "commit refs/heads/long\ncommitter T <t@example.invalid> 1 +0000\ndata 0\nfrom main\n"
    git(repo, "fast-import", stdin=f"{head}M 100644 inline {'n' * 300}\ndata 0\n".encode())
    campaign = run(repo, ["long", "main"], policy(enabled=enabled), evaluator=manifest(score=1))
    assert [(node.score, node.had_error) for node in campaign.nodes] == [(None, True), (1, False)]
    assert "File name too long" in campaign.nodes[0].feedback


@pytest.mark.parametrize(("role", "stage"), [("builder", "pending"), ("evaluator", "evaluated")])
def test_a_command_that_finds_the_disk_full_stops_the_campaign(repo, role, stage):
    options = {"builder": "true", "evaluator": "true", role: "cat plan.json > /dev/full"}
    with pytest.raises(CampaignError, match=f"machine failed.*{os.strerror(errno.ENOSPC)}"):
        run(repo, iterations=3, keep_going=True, **options)
    assert [node.stage for node in read_campaign(repo).nodes] == [stage]


def with_small(folder):
    """A command prefix under which a folder has room for 2 MB."""
    mount = 'mount -t tmpfs -o size=2m none "$0" && exec "$@"'
    small = ["unshare", "--map-root-user", "--mount", "sh", "-c", mount, folder]
    if subprocess.run([*small, "true"], capture_output=True).returncode:
        pytest.skip("this user cannot mount a small folder")
    return small


def test_a_disk_that_fills_while_a_run_prints_loses_no_charge_and_blames_no_candidate(repo):
    flood = "head -c 3M /dev/zero; echo\n"
    hoard = "cat /dev/zero > $KAPSO_ARTIFACTS_DIR/junk 2> /dev/null\n"
    long = manifest(cost="7 credits", note="word " * 2000)  # more than the journal's last block
    scripts = [flood + SEVEN, f"{long}exec yes", f"{hoard}{long}exit 1", SEVEN + "true"]
    refs = candidates(repo, *((2, script) for script in scripts))
    (repo / ".kapso").mkdir()
    code = """
        import pathlib, shutil, sys, campaigns, kapso_cost
        from kapso_cost.campaign.steps import shell
        repo, *refs = sys.argv[1:]
        for attempt in range(4):
            shell._FULL_DISK_GRACE_SECONDS = 0 if attempt == 1 else 60
            try:
                campaign = campaigns.run(repo, refs, resume=attempt > 0, max_failures=1)
            except kapso_cost.CampaignError as error:
                assert "No space left" in str(error), error
                print(kapso_cost.campaign.read_campaign(repo).cost_used)
                shutil.rmtree(*pathlib.Path(repo).glob(".kapso/exp-*"))
        print(*[(node.ending, node.score) for node in campaign.nodes], sep="\\n")
    """
    assert output(python(code, repo, *refs, prefix=with_small(repo / ".kapso"))).splitlines() == [
        *["7.0", "14.0", "21.0"],
        *["('completed', 1.0)", *["('interrupted', None)"] * 2, "('completed', 1.0)"],
    ]


def test_a_charge_is_kept_when_neither_the_log_nor_the_journal_can_take_it(repo, monkeypatch):
    def append_until_the_end(journal, event):
        if isinstance(event, RunEnded):
            raise CampaignError("No space left")
        append(journal, event)

    append = Journal.append
    with monkeypatch.context() as patch:
        patch.setattr(Journal, "append", append_until_the_end)
        with pytest.raises(CampaignError, match="No space left"):
            run(repo, ["main"], evaluator=SEVEN)
    [log] = repo.glob(".kapso/*/0.evaluator.stdout")
    log.write_text("")
    assert run(repo, ["main", "dear"], evaluator=SEVEN, resume=True).cost_used == 14
    assert not list(repo.glob(".kapso/*/1.receipt"))


def test_a_full_temporary_folder_leaves_the_candidates_pending(repo, scratch):
    small = with_small(scratch)
    code = """
        import sys, campaigns, kapso_cost
        try:
            silent = "cat /dev/zero > $TMPDIR/junk 2> /dev/null"
            campaigns.run(sys.argv[1], builder=silent, iterations=3, keep_going=True)
        except kapso_cost.CampaignError as error:
            print(error)
    """
    assert f"cannot write {scratch}: No space left" in output(python(code, repo, prefix=small))
    assert [node.stage for node in read_campaign(repo).nodes] == ["pending"]
    assert run(repo, builder="true", iterations=1, resume=True).cost_used == 2


def test_a_checkout_that_fails_for_every_commit_is_not_the_candidates_fault(repo):
    write(repo, {".git/info/attributes": "* filter=broken"})
    git(repo, "config", "filter.broken.smudge", "false")
    git(repo, "config", "filter.broken.required", "true")
    with pytest.raises(KapsoCostError, match="cannot check out"):
        run(repo, ["dear"], keep_going=True)
    assert [node.stage for node in read_campaign(repo).nodes] == ["pending"]
