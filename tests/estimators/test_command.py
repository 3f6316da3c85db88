import pytest

from kapso_cost import (
    CostEstimate,
    EstimatorRaisedError,
    EstimatorTimeoutError,
    estimate_in_worktree,
    isolated,
)
from kapso_cost.estimators import Command
from kapso_cost.estimators.confinement import can_confine, confined_process
from kapso_cost.runner import landlock
from support import seen

needs_landlock = pytest.mark.skipif(not can_confine(), reason="needs Landlock 3")


def test_it_runs_in_the_worktree(cost_candidate):
    candidate = cost_candidate({"price.txt": " 2.5\r\n"})
    estimate = candidate.estimate(Command("echo working >&2; cat price.txt", unit="usd"))
    metadata = {} if can_confine() else estimate.metadata
    assert estimate == CostEstimate(2.5, "usd", "the command's output", metadata)


@pytest.mark.parametrize(
    ("printed", "key"),
    [
        (b"\xef\xbb\xbf1.25e1\r\n", None),
        ('{"totalMonthlyCost": "12.5"}', "totalMonthlyCost"),
        ('{"total": {"usd": 12.5}}', "total.usd"),
    ],
)
def test_it_reads_a_number_or_a_field(price, printed, key):
    assert price(Command("cat out", key=key), {"out": printed}).amount == 12.5


@pytest.mark.parametrize(
    ("printed", "key", "message"),
    [
        ("", None, "must be a number, not ''"),
        ("1,250", None, "must be a number, not '1,250'"),
        ("1\n2", None, "must be a number"),
        ("nan", None, "finite"),
        ("-1", None, "must not be negative"),
        ("Loading...", "usd", "is not JSON .*Loading"),
        ('{"eur": 1}', "usd", r"has no key 'usd'; found \['eur'\]"),
        ('{"usd": null}', "usd", "usd in the command's output must be a number, not None"),
        ('{"usd": true}', "usd", "must be a number, not True"),
    ],
)
def test_no_amount_is_never_zero(price, printed, key, message):
    with pytest.raises(ValueError, match=message):
        price(Command("cat out", key=key), {"out": printed})


def test_a_failure_shows_its_stderr_and_not_the_command(cost_candidate):
    command = Command(r"TOKEN=s3cret; echo 1; printf 'no \033[2Jkey' >&2; exit 3")
    with pytest.raises(
        EstimatorRaisedError, match=r"exited with code 3: no \\x1b\[2Jkey"
    ) as caught:
        cost_candidate({}).estimate(command)
    assert "s3cret" not in f"{caught.value} {command!r}"


def test_a_kill_inside_a_pipeline_is_no_price(price):
    with pytest.raises(RuntimeError, match="exited with code 137"):
        price(Command("sh run | tail -1"), {"run": "echo 1; kill -9 $$; echo 100"})
    assert price(Command("yes 2 | head -1"), {"run": ""}).amount == 2


def test_endless_output_is_cut_off(price):
    with pytest.raises(ValueError, match="8 MiB"):
        price(Command("yes"), {"out": ""})


def test_a_list_of_arguments_is_refused_at_once():
    with pytest.raises(TypeError, match="one line for the shell"):
        Command(["cat", "out"])


@needs_landlock
def test_the_script_cannot_write_to_the_working_copy(repo, price):
    before = (repo / "plan.json").read_text()
    command = Command(f"echo spoilt > {repo}/plan.json && echo 1")
    with pytest.raises(EstimatorRaisedError, match=r"Permission denied. It was .*`--writable`"):
        estimate_in_worktree(command, repo=repo)
    with pytest.raises(RuntimeError, match="It was confined"):  # as Kapso calls it
        price(command, {"out": ""})
    assert (repo / "plan.json").read_text() == before


@needs_landlock
@pytest.mark.parametrize(("outer", "inner"), [(True, None), (True, False), (False, True)])
def test_writable_opens_more_to_the_script(repo, outer, inner):
    command = Command(f"echo made > {repo}/src/new && echo 1")
    if inner is not None:
        command = isolated(command, writable=[repo / "src"] if inner else None)
    estimate_in_worktree(command, repo=repo, writable=[repo / "src"] if outer else None)
    assert (repo / "src/new").read_text() == "made\n"


def test_the_script_has_its_worktree_git_and_temporary_files(repo, scratch):
    command = Command("touch new && git add new && git commit -qm new && mktemp >&2 && echo 1")
    assert estimate_in_worktree(command, repo=repo).amount == 1
    with pytest.raises(EstimatorTimeoutError):
        estimate_in_worktree(Command("mktemp; sleep 60"), repo=repo, timeout=1)
    assert not list(scratch.iterdir())


@needs_landlock
@pytest.mark.parametrize("opened", [False, True])
def test_the_estimator_can_write_to_a_cache_that_its_process_cannot(repo, tmp_path, opened):
    (cache := tmp_path / "cache").mkdir()

    def estimate(context):
        argv = ["touch", cache / "theirs"]
        with confined_process(argv, context.workspace_dir, protected=cache) as process:
            process.wait()
        (cache / "ours").touch()
        return seen()

    estimate_in_worktree(estimate, repo=repo, writable=[cache] if opened else None)
    assert [path.name for path in cache.iterdir()] == ["ours"]


def test_it_says_so_where_the_kernel_cannot_confine(price, monkeypatch):
    monkeypatch.setattr(landlock, "_version", lambda: 0)
    [note] = price(Command("cat out"), {"out": "1"}).metadata["notes"]
    assert "not confined" in note
