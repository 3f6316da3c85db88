"""A dbt project at two refs, as the items of a proof."""

import collections
import functools
import re
from collections.abc import Iterator, Mapping, Sequence

from kapso_cost.estimators.dbt.estimator import Dbt
from kapso_cost.estimators.dbt.refs import DbtRefs
from kapso_cost.estimators.proof import dbt_rules
from kapso_cost.estimators.proof.dbt_rules import Written
from kapso_cost.estimators.proof.dbt_survey import Side, Survey
from kapso_cost.estimators.proof.items import (
    Project,
    Refs,
)

_SEES_ALL = re.compile(r"\b(graph|selected_resources|context)\b")
_COMPARED_TARGET = re.compile(r"""target\.name\W{1,8}(?:not )?(?:in)?\W*['"](\w+)['"]""")


def read_nodes(
    dbt: Dbt,
    refs: DbtRefs,
    base: Side | None,
    head: Side,
    changed: Sequence[str],
    renamed_files: Mapping[str, str],
) -> Refs:
    """With no base, every node is new."""
    targets = head.written.target, _another_target(head.written)
    if not base:
        return Refs(Project(), Project(Survey(dbt, refs, head, targets).items({}, set())))
    renamed = dict(_renamed(base.written, head.written, renamed_files))
    edited = set(_edited(base, head))
    old, new = (Survey(dbt, refs, side, targets) for side in (base, head))
    before, after = old.items(renamed, edited), new.items({}, edited)
    unbuilt = [
        *dbt_rules.tests(base.written, head.written, renamed),
        *dbt_rules.overrides(base.written, head.written),
        *dbt_rules.files(base.written, head.written, changed),
    ]
    doubts: dict[str, str] = {}
    old_keys = {now: then for then, now in renamed.items()}
    for key, node in {**base.written.nodes, **head.written.nodes}.items():
        if node["kind"] in ("test", "unit_test", "source", "analysis") or key in renamed:
            continue
        old_key, is_built = old_keys.get(key, key), key in before or key in after
        doubt = dbt_rules.doubt_about(key, old_key, base.written, head.written, is_built, changed)
        doubt = doubt or new.named_outright(key, old, old_key)
        if doubt and key in after:
            doubts[key], after[key] = doubt, after[key].as_changed()
        elif doubt:
            unbuilt.append(dbt_rules.verdict(node, "unverifiable", doubt))
    for key in before.keys() ^ after.keys():
        if key.startswith("test."):  # which `dbt_rules.tests` has judged
            (before if key in before else after).pop(key)
    others = [path for path in changed if path not in dict(unbuilt)]
    return Refs(Project(before, old.times), Project(after, new.times), doubts, unbuilt, others)


def _edited(base: Side, head: Side) -> Iterator[str]:
    """The nodes that may send other statements. Only those are told apart by what they send."""
    old, new = base.runner.project.nodes, head.runner.project.nodes
    for key in old.keys() & new.keys():
        node, written = new[key], head.written.nodes[key]
        if node.kind == "test":
            continue
        source = functools.partial(Written.source, key=key)
        if not written["is_own"] and node.kind == "operation":  # a package's hook, which logs
            is_edited = source(base.written) != source(head.written)
        elif node.is_volatile and written["is_own"] and _SEES_ALL.search(source(head.written)):
            is_edited = True
        else:
            is_edited = not head.runner.project.matches(base.runner.project, key)
        if is_edited:
            yield key


def _renamed(base: Written, head: Written, files: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """The old and the new key of each node that is the only one to change in a renamed file."""

    def only(ours: Written, theirs: Written, path: str) -> list[str]:
        keys = ours.nodes.keys() - theirs.nodes.keys()
        return [
            k for k in keys if ours.nodes[k]["path"] == path and "test" not in ours.nodes[k]["kind"]
        ]

    for now, was in files.items():
        old, new = only(base, head, was), only(head, base, now)
        if len(old) == len(new) == 1:
            yield old[0], new[0]


def _another_target(project: Written) -> str:
    """A name for which the project's Jinja takes the branches that this target does not."""
    code = " ".join(each["code"] for each in (*project.nodes.values(), *project.macros.macros))
    names = collections.Counter(_COMPARED_TARGET.findall(code))
    others = [name for name, _ in names.most_common() if name != project.target]
    return others[0] if others else "another" if names else project.target
