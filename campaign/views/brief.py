"""What a builder reads on its stdin. Its size, and the time to write it, are bounded."""

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kapso_cost.campaign.model.campaign import EVALUATION_FOLDER, EVALUATION_SCRIPT, MARKER, Node
from kapso_cost.campaign.model.options import CampaignOptions
from kapso_cost.campaign.model.state import CampaignState
from kapso_cost.campaign.views import history, items
from kapso_cost.campaign.views.proof_scores import own_amount
from kapso_cost.compare.figures import with_unit
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip, count, one_line, size

_WHOLE_HISTORY_BYTES = 100_000
_MOST_BYTES = 195_000  # for the whole brief, less its headings
_LATEST = 10
_FAILURES = 5

_SAVING = "Make this SQL cheaper to run, and keep its results the same."
_VERIFYING = (
    "The score is the share of the baseline's time that you save, or on BigQuery of its bytes. "
    "Each file or model that your change reaches is built beside the baseline's, on today's rows "
    "and on fewer rows in another order, and must give the same columns and rows. A deleted item "
    "or test, a changed project setting, or changed Jinja that depends on the target makes the "
    "candidate invalid. Its estimate is the price of comparing."
)
_ARRIVALS = {
    True: "Source rows arrive in time order and never change, so a table may become incremental, "
    "and a lookback shorter, if it still gives the same rows.",
    False: "Source rows may come late or change, so make no table incremental, and no lookback "
    "shorter.",
}

_Sections = dict[int, dict[str, str]]


@dataclass(frozen=True, kw_only=True)
class Briefing:
    """What all the briefs of a run have in common."""

    program: str  # the command that starts kapso-cost
    folder: Path
    options: CampaignOptions
    pricing: str | None = None  # a shell command that prices the current folder; lacks --base
    baseline_estimate: CostEstimate | None = None
    links: Sequence[str] = ()

    def brief(self, state: CampaignState, node: Node) -> str:
        sections = self._whole_history(state) or self._digest(state, node)
        goal = {"": state.goal or (_SAVING if self.options.verify else "None given.")}
        task = "\n".join(self._task(state, node))
        pricing = "\n\n".join(self._cost(state, node))
        self._fit(goal, sections, _MOST_BYTES - _bytes(task) - _bytes(pricing))
        parts = history.spend(state.policy, state.cost_used)
        if sections:
            reading = f"{self._command('show')} NUMBER --diff"
            parts.append(f"To read an experiment's edit, run `{reading}`.")
        if left_out := len(state.done) - len(sections):
            parts.append(
                f"This is the best, your parent, the latest and the recent failures. It leaves out "
                f"{count(left_out, 'experiment')}. To read them, run `{self._command('history')} "
                f"--json`, with `--top -k 10` or `--similar TEXT` if you like."
            )
        parts += ["\n".join(sections[n].values()) for n in sorted(sections)] or [history.NOTHING]
        chapters = {"Goal": goal[""], "History": "\n\n".join(parts), "Cost": pricing, "Task": task}
        return "\n".join(f"# {title}\n\n{text}\n" for title, text in chapters.items() if text)

    def _whole_history(self, state: CampaignState) -> _Sections | None:
        """A section for every finished node, or None if together they are too long."""
        sections, room = {}, _WHOLE_HISTORY_BYTES
        for number in reversed(state.done):
            sections[number] = self._section(state, state.nodes[number])
            if (room := room - _bytes("\n".join(sections[number].values()))) < 0:
                return None
        return sections

    def _digest(self, state: CampaignState, node: Node) -> _Sections:
        best = state.best.node_id if state.best else None
        chosen = {best, node.parent_node_id, *state.done[-_LATEST:], *state.failures[-_FAILURES:]}
        return {n: self._section(state, state.nodes[n]) for n in chosen if n is not None}

    def _section(self, state: CampaignState, node: Node) -> dict[str, str]:
        """A node's history entry, listing only the items whose cost it changed."""
        section, shorter = history.section(state.policy, node), {}
        if state.policy.enabled and (estimate := node.estimated_cost):
            parent = self._parents_estimate(state, node)
            shorter = {
                "Estimate metadata": history.as_json(items.metadata_without_items(estimate)),
                "Changed": "" if node.is_baseline else items.changed_items(estimate, parent),
                "Notes": items.new_notes(estimate, None if node.is_baseline else parent),
            }
        if node.is_baseline and node.evaluation_valid:
            shorter["Feedback"] = ""  # it would only list the items again
        section |= {label: text and history.entry(label, text) for label, text in shorter.items()}
        return {label: text for label, text in section.items() if text}

    def _parents_estimate(self, state: CampaignState, node: Node) -> CostEstimate | None:
        if node.parent_node_id is None:
            return self.baseline_estimate
        return state.nodes[node.parent_node_id].estimated_cost

    def _fit(self, goal: dict[str, str], sections: _Sections, room: int) -> None:
        """Replace the longest fields with the command that prints them, until the rest fit."""
        owners = dict[int | None, dict[str, str]]([(None, goal), *sections.items()])
        sizes = {(n, key): _bytes(text) for n, own in owners.items() for key, text in own.items()}
        excess = sum(sizes.values()) - room
        for number, label in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if excess <= 0:
                return
            command = self._command("report") if number is None else self._reading(number)
            notice = f"It is too long for this brief. To read it, run `{command}`."
            owners[number][label] = history.entry(label, notice) if label else notice
            excess -= sizes[number, label] - _bytes(owners[number][label])

    def _reading(self, number: int) -> str:
        return f"{self._command('show')} {number} --json"

    def _command(self, name: str) -> str:
        return shlex.join([self.program, name, str(self.folder)])

    def _cost(self, state: CampaignState, node: Node) -> Iterator[str]:
        if estimate := self._parents_estimate(state, node):
            total = one_line(clip(with_unit(own_amount(estimate), estimate.unit), 200))
            yield f"The files that you start from are estimated at {total} a run."
            yield from filter(None, [items.dearest_items(estimate)])
        if self.pricing:
            yield (
                "To price your edit without running it, and to see any error in it, run this in "
                f"the current folder: `({self.pricing} --base {node.parent_commit})`"
            )

    def _task(self, state: CampaignState, node: Node) -> Iterator[str]:
        policy = state.policy
        yield (
            f"Build candidate {node.node_id} by editing the files in the current folder, which "
            f"start as {node.parent_branch_name}. What you leave there is committed for you. End "
            "by printing a short account of your idea."
        )
        yield (
            "Build without running: do not run the candidate or its evaluation. It is evaluated "
            "afterwards, and no result that you report counts."
        )
        yield f"A {'higher' if state.maximize else 'lower'} score is better."
        if self.options.verify:
            yield from (_VERIFYING, _ARRIVALS[self.options.append_only])
            if self.options.accept:
                globs = clip(", ".join(self.options.accept), 2000)
                yield f"These may differ or go, if their readers stay the same: {globs}."
        elif self.options.evaluator:
            yield f"Leave {EVALUATION_FOLDER}/ as it is, or the candidate is invalid."
        else:
            example = {"score": 0.9, **({"cost": f"2.5 {policy.unit}"} if policy.enabled else {})}
            line = f"{MARKER} {json.dumps(example)}"
            yield f"{EVALUATION_SCRIPT} must print what it measured, on a line like {line}"
        if self.options.max_commit_size:
            limit = size(self.options.max_commit_size)
            yield f"At most {limit} of changed files is committed, and no virtual environment."
        if self.links:
            yield (
                f"These are links to the user's real files: {clip(', '.join(self.links), 2000)}. "
                "They are never committed, and a change that you make through one is permanent."
            )
        if policy.enabled and policy.cap_per_candidate is not None:
            yield f"An estimate over {policy.cap_per_candidate} {policy.unit} is refused."
        if self.options.skip_over_budget and state.left is not None:
            left = f"{state.left} {policy.unit}"
            yield f"Only {left} of the budget is left, and an estimate over that is refused."
        if policy.enabled and policy.weight:
            yield f"In ranking, a cost of 1 ({policy.unit}) counts as {policy.weight} of score."


def _bytes(text: str) -> int:
    """The size of a text, with the line break that follows it."""
    return len(text.encode(errors="replace")) + 1
