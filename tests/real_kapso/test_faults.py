"""Each row of the table of faults in docs/kapso.md, with Kapso alone and with `isolated`."""

import multiprocessing
import signal

import pytest

from four_candidates import LINES, cost_lines
from kapso_campaign import evolve
from kapso_cost.runner import landlock
from support import wait_for_text


def start(folder, name):
    args = (folder, f"kapso_estimators.{name}", 1)
    host = multiprocessing.get_context("fork").Process(target=evolve, args=args)
    host.start()
    return host


def test_one_line_gives_the_same_decisions(tmp_path, capfd):
    nodes = evolve(tmp_path, "kapso_estimators.decorated")
    assert cost_lines(capfd.readouterr().out) == LINES
    assert nodes[1]["estimated_cost"]["metadata"] == {"ref": "generic_exp_1"}


def test_a_hang_an_exit_a_segfault_and_an_outage_are_contained(tmp_path, capfd):
    nodes = evolve(tmp_path, "kapso_estimators.rescued")
    assert cost_lines(capfd.readouterr().out) == LINES
    reasons = [node["estimated_cost"]["metadata"]["fallback"]["reason"] for node in nodes]
    causes = ["within 1.5 s", "exit code 0", "SIGSEGV", "pricing service is down"]
    assert all(cause in reason for cause, reason in zip(causes, reasons, strict=True)), reasons


@pytest.mark.skipif(not landlock.is_supported(), reason="needs Landlock 3")
def test_a_typo_is_refused_and_a_stray_write_denied_and_the_campaign_goes_on(tmp_path, capfd):
    nodes = evolve(tmp_path, "kapso_estimators.refusing")
    assert cost_lines(capfd.readouterr().out) == LINES
    outage, typo, stray, _ = (node["estimated_cost"] for node in nodes)
    assert "pricing service is down" in outage["metadata"]["fallback"]["reason"]
    assert "no column named amont" in nodes[1]["cost_refusal"]["estimate"]["basis"]
    assert "fallback" not in typo["metadata"]
    assert "It was confined" in stray["metadata"]["fallback"]["reason"]
    assert (tmp_path / "config.yaml").read_text() != "spoilt"


def test_kapso_alone_lets_an_estimator_write_anywhere(tmp_path):
    evolve(tmp_path, "kapso_estimators.spoils", 1)
    assert (tmp_path / "config.yaml").read_text() == "spoilt"


@pytest.mark.parametrize(("name", "score"), [("commits", 0.01), ("commits_isolated", 0.8)])
def test_a_commit_changes_what_is_evaluated_unless_isolated(tmp_path, name, score):
    [node] = evolve(tmp_path, f"kapso_estimators.{name}", 1)
    assert node["score"] == score


@pytest.mark.parametrize(
    ("name", "exit_code"),
    [("exits", 0), ("segfaults", -signal.SIGSEGV), ("raises", 1), ("typo", 1)],
)
def test_kapso_alone_dies_with_its_estimator(tmp_path, capfd, name, exit_code):
    host = start(tmp_path, name)
    host.join()
    assert host.exitcode == exit_code
    printed = capfd.readouterr().out
    assert "generic_exp_0" in printed
    assert not cost_lines(printed)


def test_kapso_alone_waits_on_a_hang(tmp_path):
    host = start(tmp_path, "hangs")
    try:
        wait_for_text(tmp_path / "hanging")
        host.join(2)
        assert host.is_alive()
    finally:
        host.kill()
        host.join()
