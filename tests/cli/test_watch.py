import json
import os
import re
from datetime import datetime, timedelta, timezone

import pytest

from campaigns import node, store, store_four
from support import COMMAND, on_terminal, write

HOSTILE = "\x1b]0;title\x07\x1b[2J[bold red]x[/] <script>alert(1)</script>\r\n$\\frac$ \ud800"


def status(folder, age=0, **fields):
    beat = (datetime.now(timezone.utc) - timedelta(seconds=age)).isoformat()
    base = {"state": "running", "pid": 1, "heartbeat_at": beat, "heartbeat_seconds": 60}
    write(folder, {".kapso/status.json": base | fields})


def test_it_shows_the_bars_and_the_tree(cli, tmp_path):
    status(store_four(tmp_path), phase="estimating", budget={"elapsed_min": 15, "total_min": 60})
    lines = cli("watch", tmp_path, "--tree").out.splitlines()
    assert lines[0].startswith("RUNNING")
    assert lines[1:] == [
        "phase: estimating",
        "time:   ▓▓▓▓▓░░░░░░░░░░░░░░░ 15/60 min",
        "cost:   ▓▓▓▓▓▓▓▓▓▓▓░░░░░░░░░ 4.5/8.0 credits, 2 candidates refused",
        "best: 0.8, node 0 (generic_exp_0)",
        "last: unscored, node 3 (generic_exp_3)",
        "",
        "campaign tree:",
        "  └─ generic_exp_0 (score=0.8, ok) cost: 1.5",
        "    ├─ generic_exp_1 (score=unscored, refused) cost: 6.0",
        "    ├─ generic_exp_2 (score=0.9, ok) cost: 3.0",
        "    └─ generic_exp_3 (score=unscored, refused) cost: 4.0",
    ]


@pytest.mark.parametrize(
    ("fields", "health"),
    [
        ({}, "running"),
        ({"pid": 2**22 + 1}, "dead"),
        ({"pid": os.getpid(), "age": 10**8}, "dead"),  # the pid has been given out again
        ({"pid": 2**22 + 1, "host": "elsewhere"}, "running"),
        ({"host": "elsewhere", "age": 181}, "stalled"),
        ({"pid": 2**22 + 1, "state": "done"}, "done"),
    ],
)
def test_it_tells_a_dead_campaign_from_a_running_one(cli, tmp_path, fields, health):
    budget = {"used": 1.0, "budget": None, "unit": "usd", "refused": 0}
    status(tmp_path, platform_budget=budget, operation="evolve", **fields)
    shown = json.loads(cli("watch", tmp_path, "--json").out)
    assert (shown["health"], shown["operation"]) == (health, "evolve")
    assert shown["platform_budget"] == budget
    assert "no candidates yet" in cli("watch", tmp_path, "--tree").out


def test_a_campaign_that_is_done_has_no_phase(cli, tmp_path):
    status(store_four(tmp_path), state="done", phase="feedback")
    assert "phase" not in cli("watch", tmp_path).out
    assert json.loads(cli("watch", tmp_path, "--json").out)["phase"] is None


def test_a_chain_5000_deep_stays_within_80_columns(cli, tmp_path):
    store(tmp_path, [node(n, n, 1, parent_node_id=n - 1 if n else None) for n in range(5000)])
    shown = cli("watch", tmp_path, "--tree").out
    assert re.findall(r"└─ generic_exp_(\d+)", shown) == [str(n) for n in range(5000)]
    assert max(map(len, shown.splitlines())) <= 80
    assert "under generic_exp_7:\n  └─ generic_exp_8 " in shown


def test_follow_redraws_a_terminal_until_the_end(tmp_path):
    status(store_four(tmp_path))
    finish = "sed s/running/done/ .kapso/status.json > new; mv new .kapso/status.json"
    script = f"{COMMAND} watch . --follow --json | (read first; {finish}; echo $first; cat)"
    frames = on_terminal(["sh", "-c", script], tmp_path).splitlines()
    assert [json.loads(frame)["health"] for frame in frames] == ["running", "done"]
    assert on_terminal([COMMAND, "watch", ".", "--follow"], tmp_path).startswith("\x1b[2J")


@pytest.mark.parametrize(
    "view", ["watch --tree", "history", "history --csv", "report --cap 1", "show"]
)
def test_hostile_text_stays_text_on_a_terminal(tmp_path, view):
    store(tmp_path, [node(0, 1, 2, 3, branch_name=HOSTILE, solution=HOSTILE)])
    status(tmp_path, recent=[HOSTILE], error=HOSTILE, phase=HOSTILE)
    shown = on_terminal([COMMAND, *view.split(), "."], tmp_path)
    assert not {"\x1b", "\x07"} & set(shown)
    assert "red]x[/]" in shown


@pytest.mark.parametrize("command", ["watch", "history", "show", "report", "clean", "mcp"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "holds no campaign"),
        ("", "is corrupt"),
        ("[]", "not a JSON object"),
        ({"goal": "x"}, "strategy_state.node_history is missing"),
        ({"schema_version": 4}, "schema_version 4, which is newer"),
        ([node(0, 1)], "has no cost"),
        ([node(0), node(0)], "misnumbered"),
        ([node(0, parent_node_id=0)], "no earlier node for a parent"),
    ],
)
def test_an_unreadable_checkpoint_gets_a_clear_message(cli, tmp_path, command, content, message):
    if command == "mcp":
        pytest.importorskip("mcp")
        if content is None:  # it needs no campaign, but it needs a folder
            tmp_path, message = tmp_path / "absent", "does not exist"
    if isinstance(content, list):
        store(tmp_path, content)
    elif content is not None:
        write(tmp_path, {".kapso/run_state.json": content})
    done = cli(command, tmp_path)
    assert (done.code, message in done.err) == (2, True), done.err
