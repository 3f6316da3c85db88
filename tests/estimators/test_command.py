import pytest

from kapso_cost import CostEstimate, EstimatorRaisedError
from kapso_cost.estimators import Command


def test_it_runs_in_the_worktree(cost_candidate):
    candidate = cost_candidate({"price.txt": " 2.5\r\n"})
    estimate = candidate.estimate(Command("echo working >&2; cat price.txt", unit="usd"))
    assert estimate == CostEstimate(2.5, "usd", "the command's output")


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


def test_endless_output_is_cut_off(price):
    with pytest.raises(ValueError, match="8 MiB"):
        price(Command("yes"), {"out": ""})


def test_a_list_of_arguments_is_refused_at_once():
    with pytest.raises(TypeError, match="one line for the shell"):
        Command(["cat", "out"])
