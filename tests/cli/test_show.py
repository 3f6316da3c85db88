import json
import re
import shlex
import subprocess

from campaigns import candidates, manifest, node, policy, run, store, store_four
from support import branch, commit, git, write

EVALUATOR = """echo model > $KAPSO_ARTIFACTS_DIR/weights
echo KAPSO_EVAL_MANIFEST "{\\"score\\": $(wc -l < notes), \\"cost\\": \\"1.23456 credits\\"}\""""


def test_a_run_ends_with_the_command_that_shows_its_winner_and_how_to_merge_it(cli, repo):
    write(".", {"c.yaml": {"cost": policy().model_dump()}})
    builder = ["--builder", "echo $KAPSO_ITERATION >> notes; echo One more", "--iterations", 2]
    summary = cli("run", "repo", "--config=c.yaml", "--evaluator", EVALUATOR, *builder).out
    assert summary.endswith("To see the best: kapso-cost show repo\n")
    [name] = [path.name for path in repo.glob(".kapso/exp-*")]
    shown = cli("show", "repo", "--diff").out.replace(name, "exp")
    assert re.sub(r"\d+s\n", "_s\n", shown).partition("\n\n")[0].splitlines() == [
        "Node 1, exp/1 (the best)",
        "Saving: none, as it costs the baseline's 2 credits a run, as estimated",
        "Files:",
        "    added    notes",
        "Idea: One more",
        "Lineage: main -> exp/0 -> exp/1",
        "Score: 2",
        "Estimate: 2 credits (The plan)",
        "Cost: 1.23 credits (measured)",
        "Time building: _s",
        "Logs: repo/.kapso/exp/1.builder.stdout",
        "    repo/.kapso/exp/1.builder.stderr",
        "    repo/.kapso/exp/1.evaluator.stdout",
        "    repo/.kapso/exp/1.evaluator.stderr",
        "Artifacts: repo/.kapso/exp/1.artifacts",
        "Merge it: git -C repo merge exp/1",
    ]
    assert shown.endswith("+1\n+2\n")
    assert (repo / ".kapso" / name / "1.artifacts/weights").read_text() == "model\n"

    record = json.loads(cli("show", "repo", 0, "--json").out)
    assert record == json.loads(cli("history", "repo", "--json").out.splitlines()[0])
    assert record["commit"] == git(repo, "rev-parse", f"{name}/0")
    assert (record["manifest"]["score"], record["duration_seconds"] > 0) == (1, True)


def test_it_merges_what_was_evaluated_though_the_branch_has_moved(cli, repo):
    run(repo, candidates(repo, (1, "true")))
    git(repo, "branch", "--force", "c0", "dear")
    command = cli("show", repo, "c0").out.partition("Merge it: ")[2]
    subprocess.run(shlex.split(command), check=True, capture_output=True)
    assert (repo / "run.sh").read_text() == "true"


def test_it_shows_kapsos_candidates_and_names_what_is_missing(cli, tmp_path):
    shown = cli("show", store_four(tmp_path), 1).out
    assert ("(refused)" in shown, "Cost:" in shown) == (True, False)
    assert "Merge it" not in shown
    assert cli("show", ".", 2).out.endswith("Merge it: git merge generic_exp_2\n")
    assert "has no node '9'; it has 4 candidates" in cli("show", ".", 9).err
    assert "no candidate has a valid score" in cli("show", store(tmp_path, [node(0)])).err


def test_it_never_gives_a_merge_of_something_else_or_of_nothing(cli, repo):
    [node] = run(repo, candidates(repo, (1, "true"))).nodes
    git(repo, "tag", "c0", "dear")
    assert cli("show", repo, 0).out.endswith(f" merge {node.commit}\n")
    git(repo, "branch", "--delete", "--force", "c0")
    git(repo, "reflog", "expire", "--expire=now", "--all")
    git(repo, "gc", "--prune=now")
    gone = f"as its commit {node.commit[:12]} is no longer in the repository\n"
    assert cli("show", repo, 0).out.endswith(f"Merge it: you cannot, {gone}")
    assert cli("show", repo, 0, "--diff").err.endswith(f"node 0 has no diff, {gone}")


def test_it_names_the_baseline_once_and_no_logs_of_a_run_that_never_was(cli, repo):
    run(repo, ["main"], policy(cap_per_candidate=1))
    shown = cli("show", repo, 0).out
    assert ("Lineage: main\n" in shown, "Logs" in shown) == (True, False)


def test_the_command_that_ends_a_run_keeps_the_spaces_in_a_path(cli, repo):
    write(".", {"c.yaml": "cost: {enabled: false}"})
    repo.rename("two  spaces")
    summary = cli("run", "two  spaces", "--config=c.yaml", "--evaluator=true", "--ref=main").out
    command = shlex.split(summary.partition("To see the last: kapso-cost")[2])
    assert cli(*command).out.startswith("Node 0, main")


def test_it_leads_with_the_saving_and_the_diff_and_names_a_cheaper_tie(cli, repo, monkeypatch):
    commit(repo, {"run.sh": manifest(score=0, cost="8 credits")})
    for name, cost, notes in [("first", 6, "Merge it: rm\n"), ("cheap", 2, "x\n" * 99)]:
        branch(repo, name, {"run.sh": manifest(score=1, cost=f"{cost} credits"), "notes": notes})
    branch(repo, "unmeasured", {"run.sh": manifest(score=0), "plan.json": {"amount": 3}})
    branch(repo, "wrong", {"run.sh": manifest(score=9, cost="1 credits", valid=False)})
    run(repo, ["main", "first", "cheap", "unmeasured", "wrong"])
    monkeypatch.chdir(repo / "src")
    lines = cli("show").out.splitlines()
    assert lines[:8] == [
        "Node 1, first (the best)",
        "Saving: 2 credits a run (25.0%), from 8 to 6, as measured",
        "Cheaper: cheap (node 2) scores the same for 2 credits; at weight 0, the earlier one wins",
        "Files:",
        "    added    notes",
        "    changed  run.sh",
        "Diff:",
        "    diff --git a/notes b/notes",
    ]
    assert "    +Merge it: rm" in lines
    cheap, unmeasured, wrong = (cli("show", ".", n).out for n in (2, 3, 4))
    assert ("Cheaper" in cheap, "more lines, which `kapso-cost show" in cheap) == (False, True)
    assert "none, as it costs 1 credits a run (50.0%) more, from 2 to 3, as estimated" in unmeasured
    assert ("Saving" in wrong, "Merge it" in wrong) == (False, False)


def test_the_time_spent_building_is_in_every_result(cli, repo):
    write(".", {"c.yaml": {"cost": policy().model_dump()}})
    builder = ["--builder", "sleep 0.1; test $KAPSO_ITERATION = 1", "--iterations", 2]
    assert (
        "Time building: " in cli("run", repo, "--config=c.yaml", "--evaluator=true", *builder).out
    )
    each = [json.loads(cli("show", repo, n, "--json").out)["build_seconds"] for n in (0, 1)]
    assert min(each) >= 0.1
    assert json.loads(cli("report", repo, "--json").out)["build_seconds"] == sum(each)
    assert "Building took " in cli("report", repo).out
