"""A campaign's candidates, each under its parent."""

import collections

from kapso_cost.campaign.model.campaign import Campaign, Node
from kapso_cost.campaign.views.wording import standing
from kapso_cost.compare.figures import figure
from kapso_cost.contract.text import one_line

_MAX_DEPTH = 8


def tree_rows(campaign: Campaign) -> list[str]:
    """A row for each node. A branch too deep for a terminal goes on in a block further down."""
    children = collections.defaultdict(list)
    for node in campaign.nodes:
        children[node.parent_node_id].append(node)
    rows: list[str] = []
    continued: collections.deque[Node] = collections.deque()

    def draw(siblings: list[Node], indent: str, depth: int) -> None:
        for node in siblings:
            is_last = node is siblings[-1]
            rows.append(f"{indent}{'└─' if is_last else '├─'} {_row(campaign, node)}")
            if depth < _MAX_DEPTH:
                draw(children[node.node_id], indent + ("  " if is_last else "│ "), depth + 1)
            elif children[node.node_id]:
                rows[-1] += " ↓"
                continued.append(node)

    draw(children[None], "  ", 1)
    while continued:
        parent = continued.popleft()
        rows.append(f"  under {_name(parent)}:")
        draw(children[parent.node_id], "  ", 1)
    return rows


def score_text(node: Node) -> str:
    return "unscored" if node.score is None else figure(node.score)


def _row(campaign: Campaign, node: Node) -> str:
    cost = f" cost: {node.cost.amount}" if campaign.policy.enabled and node.cost else ""
    return f"{_name(node)} (score={score_text(node)}, {standing(node)}){cost}"


def _name(node: Node) -> str:
    return one_line(node.branch_name) or f"node-{node.node_id}"
