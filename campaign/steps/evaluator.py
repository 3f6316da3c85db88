"""What a campaign needs of the thing that really runs its candidates."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Protocol

from kapso_cost.admission import MeasuredCost
from kapso_cost.campaign.model import events
from kapso_cost.campaign.model.campaign import Node
from kapso_cost.campaign.store.files import NodeFiles
from kapso_cost.worktree.refs import Pinned

OnTotal = Callable[[MeasuredCost], events.Overrun | None]
"""Takes what a run has cost so far, and returns the limit that this passes, if any."""

Run = Callable[[float | None, OnTotal], events.RunEnded]
"""Spends the money. Its first argument is the most that the run may cost."""


class Evaluator(Protocol):
    """The score, `valid` and `feedback` of a run go in the manifest of its `RunEnded`."""

    def objection(self, node: Node) -> events.Disqualified | None:
        """Why a candidate may not be run at all. It is asked before the estimate."""

    def prepared(self, node: Node, pinned: Pinned, files: NodeFiles) -> AbstractContextManager[Run]:
        """Do whatever can fail for free, such as the checkout. Raises `WorktreeError`.

        The candidate is admitted, run and recorded inside the block, or else refused and never
        run. An error on leaving the block stops the campaign, and loses no record.
        """

    def recover(self, node: Node, files: NodeFiles) -> events.RunEnded:
        """What is known of a run that was charged, and whose end was never recorded."""
