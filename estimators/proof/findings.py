"""What two runs of one item have in common, result by result."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass, field, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.proof import Status
from kapso_cost.contract.text import clip
from kapso_cost.estimators.interface import Name
from kapso_cost.estimators.proof import columns
from kapso_cost.estimators.proof.building import Build, Result
from kapso_cost.estimators.proof.comparing import Comparison
from kapso_cost.estimators.proof.items import Item, Project
from kapso_cost.estimators.proof.scratch import RunFailure, Scratch
from kapso_cost.estimators.sql.overlay.entries import Absent, Entry


@dataclass(frozen=True)
class Finding:
    """Its fields, but for the last two, are those of an `ItemProof`."""

    status: Status
    reason: str = ""
    rows: int | None = None
    base_rows: int | None = None
    missing_rows: int | None = None
    extra_rows: int | None = None
    columns: tuple[str, ...] = ()
    sample: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    is_failure: bool = False  # of a build, which cannot be accepted

    @property
    def is_fine(self) -> bool:
        return self.status in ("same", "new")

    @property
    def is_identical(self) -> bool:
        """Whether no reader can tell the two apart, as it could by the size of a type."""
        return self.status == "same" and not self.notes

    @classmethod
    def of(cls, error: CannotPriceError) -> "Finding":
        """An engine's message is kept with the rows, since it can quote one."""
        message = clip(error.message, 1000)
        if isinstance(error, RunFailure):
            return cls("unverifiable", "it fails as it runs", sample=(message,), is_failure=True)
        return cls("unverifiable", message, is_failure=True)


@dataclass(frozen=True)
class Outcome:
    """One run of an item. `before` is what it started from, and `failure` why it has no result."""

    item: Item
    before: Mapping[Name, Entry]
    build: Build
    failure: Finding | None = None
    _results: dict[Name, Result] = field(default_factory=dict)

    @functools.cached_property
    def written(self) -> dict[Name, Entry]:
        return self.build.written()

    def result(self, name: Name) -> Result:
        if name not in self._results:
            entries = {**self.before, **self.written}
            self._results[name] = self.item.new_build(self.build.stage, entries).result(name)
        return self._results[name]


@dataclass(frozen=True)
class Judge:
    scratch: Scratch
    shows_rows: bool

    def new(self, head: Outcome, base_project: Project) -> Finding:
        if head.failure:
            return head.failure
        for name in filter(lambda name: self._existed(name, base_project), head.written):
            return Finding("differs", f"it is new, and changes {name[-1]}, which is not")
        return Finding("new")

    def pair(self, base: Outcome, head: Outcome, base_project: Project) -> Finding:
        if base.failure:
            return replace(base.failure, reason=f"at the base, {base.failure.reason}")
        if head.failure:
            return head.failure
        total = Finding("same", rows=0, base_rows=0, missing_rows=0, extra_rows=0)
        try:
            for found in self._findings(base, head, base_project):
                if not found.is_fine:
                    return found
                rows = (total.rows or 0) + (found.rows or 0)
                total = replace(total, rows=rows, base_rows=rows, notes=total.notes + found.notes)
        except CannotPriceError as error:
            return Finding.of(error)
        return total

    def _existed(self, name: Name, base: Project) -> bool:
        is_built = any(name in item.writes for item in base.items.values())
        return is_built or self.scratch.session.describe(name) is not None

    def _findings(self, base: Outcome, head: Outcome, base_project: Project) -> Iterator[Finding]:
        old, new = (_present(outcome.written) for outcome in (base, head))
        lost, gained = [n for n in old if n not in new], [n for n in new if n not in old]
        is_summed = any(token.word in ("SUM", "AVG") for token in base.item.tokens)
        if len(lost) == len(gained) == 1:
            rows = self._rows(base.result(lost[0]), head.result(gained[0]), is_summed)
            moved = f"it builds {'.'.join(gained[0][1:])} in the place of {'.'.join(lost[0][1:])}"
            how = "with the same rows" if rows.is_fine else f"and {rows.reason}"
            yield replace(rows, status="differs", reason=f"{moved}, {how}")
        for name in lost:
            yield Finding("differs", f"it no longer gives {name[-1]}")
        for name in sorted(head.written.keys() ^ base.written.keys()):
            if self._existed(name, base_project):
                verb = "now" if name in head.written else "no longer"
                yield Finding("differs", f"it {verb} changes {name[-1]}")
        before, after = base.build.queries, head.build.queries
        if len(before) != len(after):
            yield Finding("differs", f"it has {len(after)} queries, and the base {len(before)}")
        results = [
            (f"query {n}", *pair) for n, pair in enumerate(zip(before, after, strict=True), 1)
        ]
        results += [(name[-1], base.result(name), head.result(name)) for name in old]
        for label, theirs, ours in results:
            found = self._rows(theirs, ours, is_summed)
            yield replace(found, reason=f"in {label}, " * (len(results) > 1) + found.reason)

    def _rows(self, base: Result, head: Result, is_summed: bool) -> Finding:
        traits = self.scratch.traits
        if head.order[: len(base.order)] != base.order:
            return Finding("differs", "its rows are not sorted as the base's ORDER BY sorts them")
        unlike = list(columns.mismatches(base.columns, head.columns, traits))
        pairs = [*_by_name(base, head)]
        pairs += [("its ORDER BY", *keys) for keys in zip(base.keys, head.keys, strict=False)]
        if not all(columns.are_comparable(a[1], b[1], traits) for _, a, b in pairs):
            unlike = unlike or [("", "its rows are sorted by another key than the base's")]
            pairs = [
                each for each in pairs if columns.are_comparable(each[1][1], each[2][1], traits)
            ]
        paired = [columns.paired(*each, traits, is_summed) for each in pairs]
        comparison = Comparison(self.scratch, base.table, head.table, paired)
        found = (
            comparison.counts
            if comparison.is_identical()
            else comparison.difference(self.shows_rows)
        )
        reasons = [
            *dict.fromkeys(clause for _, clause in unlike),
            *[found.in_words()] * bool(found),
        ]
        if reasons:
            reasons += ["the other columns are the same"] * (
                len(reasons) == len(unlike) and not found
            )
            names = tuple(dict.fromkeys([*filter(None, dict(unlike)), *found.columns]))
            facts = asdict(replace(found, columns=names))
            return Finding("differs", clip("; ".join(reasons), 1000), **facts)
        types = zip(base.columns, head.columns, strict=True)
        notes = tuple(f"{a[0]} was {a[1]}, and is now {b[1]}." for a, b in types if a != b)
        return Finding("same", **asdict(found), notes=notes)


def _present(written: Mapping[Name, Entry]) -> list[Name]:
    return [name for name, entry in written.items() if not isinstance(entry, Absent)]


def _by_name(base: Result, head: Result) -> Iterator[tuple[str, tuple[str, str], tuple[str, str]]]:
    """Each column that both have, with its name in each table and its type there."""
    ours = [
        (name, (stored, kind))
        for (name, kind), stored in zip(head.columns, head.stored_as, strict=True)
    ]
    for (name, kind), stored in zip(base.columns, base.stored_as, strict=True):
        if match := next((each for each in ours if each[0] == name), None):
            ours.remove(match)
            yield name, (stored, kind), match[1]
