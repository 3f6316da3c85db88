import json
import signal
import subprocess

import pytest

from kapso_cost.compare import compare_refs
from support import COMMAND, branch, commit, git, on_terminal, plan, snapshot, wait_for_text, write

COSTS = """
    import pathlib, time
    from kapso_cost import CostEstimate
    from support import plan

    def chatty(context):
        print("thinking\\x1b[2J")
        return plan(context)

    def hostile(context):
        return CostEstimate(1, "credits", "[bold]\\x1b[2J|<b>\\n# x", {"k": "\\x9b\\ud800"})

    def fields(context):
        given = [context.iteration, context.goal, context.parent_ref, context.node.solution]
        return CostEstimate(context.node.node_id, "credits", "why", {"given": given})

    def uncommitted(context):
        return (context.workspace_dir / "new.json").read_text()

    def hang(context):
        pathlib.Path("started").write_text("yes")
        time.sleep(600)
"""


@pytest.fixture
def try_(cli, repo, tmp_path):
    write(tmp_path, {"costs.py": COSTS})
    return lambda name, *args: cli("try", f"costs.{name}", "--repo", repo, *args)


def lines(result):
    return [json.loads(line) for line in result.out.splitlines()]


def test_one_ref_shows_every_field(try_, repo):
    result = try_(
        "fields", "--iteration=3", "--goal=Win", "--parent-ref=dear", '--node={"solution": "s"}'
    )
    shown = dict(line.split(maxsplit=1) for line in result.out.splitlines())
    assert shown.pop("time").endswith(" s")
    assert shown == {
        "ref": "HEAD",
        "commit": git(repo, "rev-parse", "HEAD")[:10],
        "amount": "2 credits",
        "basis": "why",
        "metadata": '{"given": [3, "Win", "dear", "s"]}',
    }


def test_json_is_alone_on_stdout_and_a_failure_hides_no_other_ref(try_, repo):
    result = try_("chatty", "--json", "--ref=absent", "--ref=dear")
    failed, priced = lines(result)
    assert (failed["ref"], failed["error"]["type"]) == ("absent", "UnknownRefError")
    assert set(failed["error"]) == {"type", "message"}
    assert priced.pop("seconds") > 0
    assert priced == {
        "ref": "dear",
        "commit": git(repo, "rev-parse", "dear"),
        "amount": 6,
        "unit": "credits",
        "basis": "The plan",
        "metadata": {},
    }
    assert "thinking\\x1b[2J" in result.err
    assert result.code == 2


@pytest.mark.parametrize(
    ("args", "code"),
    [
        (["--cap=2", "--memory=1.5GB", "--timeout=none"], 0),
        (["--cap=1.99"], 1),
        (["--cap=nan"], 2),
        (["--memory=2"], 2),
        (["--timeout=0"], 2),
        (["--path=/etc"], 2),
        (["--max-increase=1"], 2),
        (["--merge-base"], 2),
        (["--uncommitted", "--ref=dear"], 2),
        (["--uncommitted", "--branches=*"], 2),
        (["--uncommitted", "--ref=HEAD"], 0),
        (["--ref=dear", "--base=main", "--max-increase=3.9", "--max-increase=200%"], 1),
        (["--ref=dear", "--base=main", "--max-increase=1%", "--ignore-below=4"], 0),
        (["--branches=none*"], 2),
        (["--unit=USD"], 3),
        (["--path=src"], 3),
        (["--ref=dear", "--base=main", "--max-increase=200%"], 0),
        (["--ref=dear", "--base=main", "--max-increase=199%"], 1),
        (["--ref=dear", "--base=main", "--max-increase=4"], 0),
        (["--ref=dear", "--base=main", "--max-increase=3.9"], 1),
    ],
    ids=str,
)
def test_exit_codes(try_, args, code):
    assert try_("plan", *args).code == code


def test_an_increase_is_compared_in_decimal(try_, repo):
    branch(repo, "more", {"plan.json": {"amount": 2.2}})
    result = try_("plan", "--ref=more", "--base=main", "--max-increase=10%", "--json")
    assert (result.code, lines(result)[1]["change"]) == (0, 0.2)


@pytest.mark.parametrize("args", [["--ref=broken", "--base=main"], ["--ref=main", "--base=broken"]])
def test_a_failed_estimate_never_counts_as_zero(try_, repo, args):
    branch(repo, "broken", {"plan.json": None})
    result = try_("plan", *args, "--max-increase=10%", "--markdown")
    assert result.code == 3
    assert "| failed |" in result.out
    assert "| unknown |" in result.out


def test_a_limit_on_items_is_never_passed_for_want_of_a_breakdown(try_):
    result = try_("plan", "--ref=main", "--base=dear", "--max-item-increase=50%")
    assert result.code == 2
    assert 'has no metadata["breakdown"]' in result.err


def test_a_branch_is_not_blamed_for_savings_made_on_main_since(try_, repo):
    fork = git(repo, "rev-parse", "main")
    branch(repo, "old", {"README": "words"})
    commit(repo, {"plan.json": {"amount": 1}})
    branch(repo, "new", {"README": "words"})
    args = ("plan", "--ref=old", "--ref=absent", "--ref=new", "--base=main", "--json")
    blamed, fair = try_(*args), try_(*args, "--merge-base")
    assert "main has commits that are not in old, so" in blamed.err
    assert "warning" not in fair.err
    assert [row.get("change") for row in lines(blamed)] == [None, 1, None, 0]
    assert [(row["ref"], row.get("base_commit"), row.get("change")) for row in lines(fair)] == [
        (fork, None, None),
        ("main", None, None),
        ("old", fork, 0),
        ("absent", None, None),
        ("new", git(repo, "rev-parse", "main"), 0),
    ]


def test_an_edit_is_priced_on_request_and_otherwise_mentioned(try_, repo):
    assert try_("plan").err == ""
    write(repo, {"plan.json": {"amount": 3}})
    before = snapshot(repo)
    unpriced = try_("plan", "--json")
    assert (lines(unpriced)[0]["amount"], "--uncommitted" in unpriced.err) == (2, True)
    assert try_("plan", "--ref=dear").err == ""
    priced = try_("plan", "--uncommitted", "--base=HEAD", "--json")
    fields = ("amount", "change", "commit", "uncommitted")
    assert [tuple(map(row.get, fields)) for row in lines(priced)] == [
        (2, None, git(repo, "rev-parse", "HEAD"), None),
        (3, 1, None, True),
    ]
    assert (priced.err, snapshot(repo)) == ("", before)


def test_a_merge_in_progress_is_not_blamed_for_the_other_sides_changes(try_, repo):
    commit(repo, {"README": "words"})
    git(repo, "merge", "--no-commit", "dear")
    args = ("--uncommitted", "--base=dear", "--merge-base", "--json")
    assert lines(try_("plan", *args))[1]["change"] == 0
    result = compare_refs(plan, repo=repo, base="dear", merge_base=True, uncommitted=True)
    assert result.total.rise == 0


def test_branches_are_tabled_in_order(try_):
    rows = [line.split() for line in try_("plan", "--branches=*", "--jobs=2").out.splitlines()]
    assert [(row[0], row[2]) for row in rows] == [
        ("ref", "amount"),
        ("dear", "6"),
        ("main", "2"),
    ]


def test_an_estimators_text_stays_text(try_):
    assert "[bold]\\x1b[2J|<b> # x" in try_("hostile", "--ref=main", "--ref=dear").out
    assert "\\x9b\\ud800" in try_("hostile").out
    assert r"| `[bold]\x1b[2J\|<b>` `#` x |" in try_("hostile", "--markdown").out


def test_a_failure_shows_the_estimators_frames_and_an_uncommitted_file(try_, repo):
    write(repo, {"new.json": "{}"})
    result = try_("uncommitted")
    assert "new.json is in your working copy, but is not committed at 'HEAD'" in result.err
    assert "in uncommitted" in result.err
    assert "kapso_cost" not in result.err


def test_files_in_the_current_folder_shadow_none_of_our_imports(repo):
    write(repo, dict.fromkeys(("git.py", "psutil.py"), "raise SystemExit('shadowed')"))
    write(
        repo, {"costs.py": "import kapso_cost\ne = lambda c: kapso_cost.CostEstimate(1, 'u', 'b')"}
    )
    assert subprocess.run([COMMAND, "try", "costs.e"], cwd=repo).returncode == 0


def test_ctrl_c_exits_130(repo, tmp_path, scratch):
    write(tmp_path, {"costs.py": COSTS.replace("from support import plan", "")})
    with subprocess.Popen([COMMAND, "try", "costs.hang", "--repo", repo], cwd=tmp_path) as process:
        wait_for_text(tmp_path / "started")
        process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert not list(scratch.iterdir())


@pytest.mark.parametrize("decorator", ["", "import kapso_cost\n@kapso_cost.isolated\n"])
def test_pdb_stops_inside_the_estimator(repo, decorator):
    source = "def e(context):\n    rate = 21\n    breakpoint()\n    1 / 0"
    write(repo, {"costs.py": decorator + source})
    shown = on_terminal(
        [COMMAND, "try", "costs.e", "--pdb"], repo, "p rate * 2\nc\np rate * 3\nc\n"
    )
    assert "42\r\n" in shown
    assert "63\r\n" in shown


def test_a_terminal_gets_a_progress_bar(repo):
    write(
        repo, {"costs.py": "import kapso_cost\ne = lambda c: kapso_cost.CostEstimate(1, 'u', 'b')"}
    )
    assert "2/2" in on_terminal([COMMAND, "try", "costs.e", "--branches=*"], repo)
