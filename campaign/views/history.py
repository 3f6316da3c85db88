"""The top, recent and similar candidates of a campaign, and their text for an agent."""

import contextlib
import json
import re
import sqlite3
from collections.abc import Iterator, Sequence

from kapso_cost.admission import CostPolicy, rank
from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.views.wording import outcome, shown_outcome
from kapso_cost.contract.text import one_line, printable

NOTHING = "No experiments found."


def top(campaign: Campaign, count: int | None = None) -> list[Node]:
    return rank(campaign.policy, campaign.nodes, maximize=campaign.maximize)[:count]


def recent(campaign: Campaign, count: int) -> list[Node]:
    """The latest nodes, oldest first."""
    return list(campaign.nodes[max(0, len(campaign.nodes) - count) :])


def similar(campaign: Campaign, query: str, count: int) -> list[Node]:
    """The nodes that share a word with the query, by FTS5's BM25."""
    # Quoted, so that nothing in the query is taken for FTS5's syntax.
    words = " OR ".join(f'"{word}"' for word in dict.fromkeys(re.findall(r"[^\W_]+", query)))
    if not words:
        return []
    with contextlib.closing(sqlite3.connect(":memory:")) as index:
        index.execute("CREATE VIRTUAL TABLE nodes USING fts5(text, tokenize = 'porter unicode61')")
        texts = (_searchable(campaign, node) for node in campaign.nodes)
        index.executemany("INSERT INTO nodes (rowid, text) VALUES (?, ?)", enumerate(texts))
        rows = index.execute("SELECT rowid FROM nodes(?) ORDER BY rank, rowid DESC", [words])
        return [campaign.nodes[position] for (position,) in rows][:count]


def describe(campaign: Campaign, nodes: Sequence[Node], query: str | None = None) -> str:
    """The whole campaign's spend, once, and then each node in full."""
    parts = spend(campaign.policy, campaign.cost_used)
    if query is not None:
        parts.append(entry("Query", query))
    parts += ["\n".join(section(campaign.policy, node).values()) for node in nodes] or [NOTHING]
    return "\n\n".join(parts)


def spend(policy: CostPolicy, used: float) -> list[str]:
    budget = "" if policy.campaign_budget is None else f" / {policy.campaign_budget}"
    return [f"Campaign budget used: {used}{budget} {one_line(policy.unit)}"] * policy.enabled


def section(policy: CostPolicy, node: Node) -> dict[str, str]:
    """A node's heading, and then its entries by their labels."""
    result = f"score={node.score}" if outcome(node) == "ok" else shown_outcome(node).upper()
    entries = {label: entry(label, text) for label, text in _facts(policy, node) if text}
    return {"": f"## Experiment {node.node_id} ({result})", **entries}


def entry(label: str, text: str) -> str:
    """A labelled text. Later lines are indented, so that they cannot fake a heading or a label."""
    gap = "" if text.startswith("\n") else " "
    return f"{label}:{gap}{printable(text)}".replace("\n", "\n    ")


def _facts(policy: CostPolicy, node: Node) -> Iterator[tuple[str, str]]:
    yield "Branch", node.branch_name
    yield "Parent", node.parent_branch_name
    yield "Solution", node.solution
    if policy.enabled:
        if estimate := node.estimated_cost:
            yield "Estimated cost", f"{estimate.amount} {estimate.unit}"
            yield "Estimate basis", estimate.basis
            yield "Estimate metadata", as_json(estimate.metadata)
        if measured := node.measured_cost:
            yield "Measured cost", f"{measured.amount} {measured.unit}"
        if refusal := node.cost_refusal:
            figures = f"limit {refusal.cap}, {refusal.campaign_cost_used} used before it"
            yield "Refused", f"{refusal.reason} ({figures})"
    yield "Metrics", as_json(node.metrics)
    yield "Error", "" if node.error_message in node.feedback else node.error_message
    yield "Feedback", node.feedback


def _searchable(campaign: Campaign, node: Node) -> str:
    facts = (text for label, text in _facts(campaign.policy, node) if label != "Parent")
    return printable(" ".join([outcome(node), *facts]))


def as_json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False) if value else ""
