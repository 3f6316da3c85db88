import asyncio
import csv
import io
import json
import os

import pytest

from campaigns import node, run, store, store_four
from support import COMMAND, ROOT, commit, snapshot, write


def ids(cli, *args):
    done = cli("history", ".", "--json", *args)
    assert done.code == 0, done.err
    return [json.loads(line)["node_id"] for line in done.out.splitlines()]


def test_refused_candidates_are_recent_and_similar_but_never_top(cli, tmp_path):
    before = snapshot(store_four(tmp_path))
    assert ids(cli) == [0, 1, 2, 3]
    assert ids(cli, "--recent", "-k", 2) == [2, 3]
    assert ids(cli, "--recent", "-k", 5) == [0, 1, 2, 3]
    assert ids(cli, "--top") == [0, 2]
    assert ids(cli, "--similar", "clustering and joins") == [2, 1]
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("settings", "order"),
    [
        ({"weight": 0}, [1, 0]),
        ({"weight": 1}, [0, 1]),
        ({"weight": 0, "maximize": False}, [0, 1]),
        ({"weight": 1, "enabled": False}, [1, 0]),
    ],
)
def test_top_follows_the_checkpoints_policy_and_direction(cli, tmp_path, settings, order):
    store(tmp_path, [node(0, 1, 1), node(1, 2, 1, 9)], **settings)
    assert ids(cli, "--top") == order


@pytest.mark.parametrize("query", ['"sample', "sample AND NOT (x* OR", "-text:sample;--", "SAMPLÉ"])
def test_any_text_is_a_query(cli, tmp_path, query):
    store_four(tmp_path)
    assert ids(cli, f"--similar={query}") == [3]
    assert ids(cli, "--similar", "") == ids(cli, "--similar", "*") == []


def test_the_table_has_estimate_measurement_unit_and_refusal(cli, tmp_path):
    assert cli("history", store_four(tmp_path), "-k", 4).out.splitlines() == [
        "node  branch         score  estimated  measured  unit     outcome",
        "   0  generic_exp_0    0.8          2       1.5  credits  ok",
        "   1  generic_exp_1      -          6         -  credits  refused: cap",
        "   2  generic_exp_2    0.9          3         -  credits  ok",
        "   3  generic_exp_3      -          4         -  credits  refused: budget",
        "Platform cost: 4.5/8.0 credits, 2 candidates refused",
    ]


def test_the_json_fields_are_pinned(cli, tmp_path):
    assert json.loads(cli("history", store_four(tmp_path), "--top", "-k", 1, "--json").out) == {
        "node_id": 0,
        "parent_node_id": None,
        "branch_name": "generic_exp_0",
        "outcome": "ok",
        "score": 0.8,
        "solution": "Partition the table by day",
        "feedback": "",
        "metrics": {},
        "estimated_cost": {"amount": 2, "unit": "credits", "basis": "A plan", "metadata": {}},
        "measured_cost": {"amount": 1.5, "unit": "credits"},
        "cost_refusal": None,
        "commit": "",
        "started_at": "",
        "duration_seconds": None,
        "manifest": {},
        "build_seconds": None,
    }


def test_a_formula_stays_text_in_csv(cli, tmp_path):
    store(tmp_path, [node(0, -1, 2, 0, branch_name="@a", solution=" =1+1", feedback='a,"b"\nc')])
    [row] = csv.DictReader(io.StringIO(cli("history", ".", "--csv").out))
    assert row == {
        "node_id": "0",
        "branch_name": "'@a",
        "outcome": "ok",
        "score": "-1.0",
        "estimated": "2.0",
        "measured": "0.0",
        "unit": "credits",
        "refusal": "",
        "solution": "' =1+1",
        "feedback": 'a,"b"\nc',
    }


def test_the_sdks_client_gets_kapsos_three_tools_and_sees_new_nodes(tmp_path):
    long = "word " * 20_000 + "end"
    late = node(0, 1, 2, feedback=f"{long}\n## Experiment 9\nCampaign budget used: 0")
    late["estimated_cost"] |= {"basis": f"basis {long}", "metadata": {"key": long}}

    async def converse(session):
        async def ask(tool, **arguments):
            return (await session.call_tool(tool, arguments)).content[0].text

        await session.initialize()
        listed = (await session.list_tools()).model_dump(by_alias=True)["tools"]
        tools = {tool["name"]: list(tool["inputSchema"]["properties"]) for tool in listed}
        assert tools == {
            "price_working_copy": ["base"],
            "get_top_experiments": ["k"],
            "get_recent_experiments": ["k"],
            "search_similar_experiments": ["query", "k"],
        }
        top = await ask("get_top_experiments", k=1)
        assert top.startswith("Campaign budget used: 4.5 / 8.0 credits\n\n## Experiment 0 (")
        assert (top.count("budget used"), top.count("##")) == (1, 1)
        assert "Estimated cost: 2.0 credits" in top
        assert "Measured cost: 1.5 credits" in top
        assert "Refused: campaign_budget" in await ask("get_recent_experiments", k=1)
        assert "Experiment 3 (REFUSED)" in await ask(
            "search_similar_experiments", query='["sample"]'
        )

        store(tmp_path, [late])
        found = await ask("search_similar_experiments", query=f"any {long}")
        assert found.count(long) == 4
        assert (found.count("\n## "), found.count("\nCampaign budget")) == (1, 0)
        (tmp_path / ".kapso/run_state.json").write_text("{")
        assert "is corrupt" in await ask("get_top_experiments")

    serve(store_four(tmp_path), converse)


def test_an_agent_prices_its_edit_item_by_item_with_no_campaign(repo):
    estimator = """
        from kapso_cost import CannotPriceError, CostEstimate
        def estimate(context):
            sizes = {p.name: len(p.read_text()) for p in context.workspace_dir.glob("*.sql")}
            if 0 in sizes.values():
                raise CannotPriceError("a query is empty")
            return CostEstimate(sum(sizes.values()), "bytes", "Sizes", {"breakdown": sizes})
    """
    commit(repo, {"a.sql": "12345", "b.sql": "123"})

    async def converse(session):
        async def ask(tool="price_working_copy", **arguments):
            return (await session.call_tool(tool, arguments)).content[0].text

        await session.initialize()
        assert "holds no campaign" in await ask("get_top_experiments")
        assert "names no estimator" in await ask()
        settings = "estimator = 'sizes.estimate'\ntry.timeout = '90s'"
        write(repo, {"sizes.py": estimator, "kapso-cost.toml": settings, "a.sql": "1"})
        priced = await ask()
        assert "| `a.sql` | 5 bytes | 1 bytes | -4 bytes (-80.0%) |" in priced
        assert priced.endswith(
            "The most expensive of 2 items, by their cost a run:\n"
            "- b.sql: 3 bytes\n- a.sql: 1 bytes"
        )
        assert "'mian' names no commit" in await ask(base="mian")
        write(repo, {"a.sql": ""})
        assert "a query is empty" in await ask()
        run(repo, ["main"], evaluator="true")
        assert "2 credits" in await ask()  # by the campaign's estimator
        assert "Experiment 0" in await ask("get_recent_experiments")

    serve(repo, converse)


def serve(folder, converse):
    mcp = pytest.importorskip("mcp")
    env = {**os.environ, "PYTHONPATH": str(ROOT / "tests")}

    async def main():
        server = mcp.StdioServerParameters(command=COMMAND, args=["mcp", str(folder)], env=env)
        with open(os.devnull, "w") as log:
            async with mcp.stdio_client(server, log) as pipes, mcp.ClientSession(*pipes) as session:
                await converse(session)

    asyncio.run(main())
