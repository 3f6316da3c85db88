import json
import signal
import subprocess

import pytest

from support import COMMAND, branch, git, on_terminal, wait_for_text, write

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
        "amount": "2.0 credits",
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


def test_branches_are_tabled_in_order(try_):
    rows = [line.split() for line in try_("plan", "--branches=*", "--jobs=2").out.splitlines()]
    assert [(row[0], row[2]) for row in rows] == [
        ("ref", "amount"),
        ("dear", "6.0"),
        ("main", "2.0"),
    ]


def test_an_estimators_text_stays_text(try_):
    assert "[bold]\\x1b[2J|<b> # x" in try_("hostile", "--ref=main", "--ref=dear").out
    assert "\\x9b\\ud800" in try_("hostile").out
    assert r"| \[bold\]\\x1b\[2J\|\<b\> # x |" in try_("hostile", "--markdown").out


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
    with subprocess.Popen(
        [COMMAND, "try", "costs.hang", "--repo", repo],
        cwd=tmp_path,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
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
