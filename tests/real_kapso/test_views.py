"""Each side's `watch` on the other side's campaign."""

import json
import re
import subprocess
import sys
from pathlib import Path

from campaigns import policy, run
from four_candidates import CANDIDATES, COST, LINES, cost_lines
from kapso_campaign import evolve
from support import write

COST_BAR = "cost:   ▓▓▓▓▓▓▓▓▓▓▓░░░░░░░░░ 4.5/8.0 credits, 2 candidates refused"
TREE = [
    "  └─ 0 (score=0.8, ok) cost: 1.5",
    "    ├─ 1 (score=unscored, refused) cost: 6.0",
    "    ├─ 2 (score=0.9, ok) cost: 3.0",
    "    └─ 3 (score=unscored, refused) cost: 4.0",
]


def assert_shows_the_four(shown):
    shown = re.sub(r"generic_exp_|exp-\w+/", "", shown)
    assert [line for line in (COST_BAR, *TREE) if line not in shown] == []


def test_kapso_watches_our_campaign(repo, tmp_path):
    for number, files in enumerate(CANDIDATES, 1):
        write(tmp_path / str(number), files)
    builder = f"cp -r {tmp_path}/$KAPSO_ITERATION/* ."
    run(repo, config=policy(**COST), builder=builder, iterations=4, evaluator=None)
    command = [Path(sys.executable).with_name("kapso"), "watch", repo, "--tree"]
    assert_shows_the_four(subprocess.check_output(command, text=True, cwd=tmp_path))


def test_we_read_kapsos_campaign_priced_by_a_ready_made_estimator(cli, tmp_path, capfd):
    evolve(tmp_path, "kapso_estimators.ready_made")
    assert cost_lines(capfd.readouterr().out) == LINES
    assert_shows_the_four(cli("watch", "campaign", "--tree").out)
    top = cli("history", "campaign", "--top", "--json").out.splitlines()
    assert [json.loads(line)["node_id"] for line in top] == [0, 2]
    assert "median 0.75" in cli("report", "campaign").out
