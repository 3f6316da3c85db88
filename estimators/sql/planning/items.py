"""From the work of each file or model to an estimate."""

import contextlib
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from kapso_cost.contract.errors import CannotPriceError, NothingToPriceError
from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.contract.text import clip
from kapso_cost.contract.values import exact
from kapso_cost.estimators.interface import AccessDenied, Backend, Plan
from kapso_cost.estimators.sql.overlay.entries import (
    Query,
    Stored,
    Table,
    View,
    alterations,
    first_state,
)
from kapso_cost.estimators.sql.overlay.folder import File, find_files, follow_folder, patterns
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.overlay.state import COMPUTED, Work
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.sql.planning.tables import Purpose
from kapso_cost.estimators.sql.reading.creates import as_query
from kapso_cost.estimators.sql.reading.names import name_of
from kapso_cost.estimators.sql.reading.tokens import outline, shown
from kapso_cost.estimators.sql.reading.writes import Write, as_write, work_of
from kapso_cost.runner import progress

TIB = 2**40

# A planner does count a series between whole numbers that are written out.
_MAKES_ROWS = re.compile(r"\b(UNNEST \(|(GENERATE_SERIES|(FROM|JOIN|,) RANGE) \((?![\d ,-]+\)))")
_FALLBACKS = {
    Purpose.INLINE: "A stored table lacks what it reads, so it is priced through queries.",
    Purpose.UNFILTERED: (
        "A table that demands a filter on its partitions is priced with all of them."
    ),
}
_DENIED = (
    "The login may not plan this write, so it is priced as a read of the rows that it changes."
)
_REMEDY = (
    "To price the rest, leave files out with exclude=[...], which takes files, folders and globs."
)
_LONGEST_CAUSES = 100_000  # characters, for all the items of one error


@dataclass
class Item:
    """A file or a dbt node: one row of the breakdown."""

    work: list[Work] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    figure: float = 0  # that is known without a plan
    problem: str = ""  # why it cannot be priced
    statement: str = ""  # the start of the one that has the problem, if it is known


def price_folder(warehouse: Backend, root: Path) -> CostEstimate:
    with contextlib.closing(Session(warehouse)) as session:
        return price_files(Rewriter(session), root)


def price_files(rewriter: Rewriter, root: Path) -> CostEstimate:
    session, warehouse = rewriter.session, rewriter.session.warehouse
    names, left_out = find_files(root, warehouse.files, patterns(warehouse.exclude))
    session.connect()
    files = follow_folder(session, root, names)
    if not any(file.statements or file.problem for file in files.values()):
        what = clip(", ".join(names), 500) or "the files that `exclude` leaves"
        raise NothingToPriceError(f"there is no statement in {what}")
    items = price_items(rewriter, {name: _as_item(file) for name, file in files.items()})
    require_prices(items, "files", _REMEDY)
    notes = [f"Excluded, and not priced: {', '.join(left_out)}."] if left_out else []
    return estimate_of(rewriter, items, notes)


def _as_item(file: File) -> Item:
    return Item([] if file.problem else file.script.work, file.script.notes, problem=file.problem)


def price_items(
    rewriter: Rewriter, items: Mapping[str, Item], counts_writing: bool = False
) -> dict[str, Item]:
    """Each item with its whole figure and notes, or else its problem."""

    started = itertools.count()

    def price(item: Item) -> Item:
        progress.report("planning statements", next(started), len(items))
        plans = []
        for work in item.work if not item.problem else ():
            try:
                plans.append(price_work(rewriter, work, counts_writing))
            except CannotPriceError as error:
                return replace(item, problem=error.message, statement=shown(work.query.text.sql))
        notes = [*item.notes, *(note for plan in plans for note in plan.notes)]
        figure = total([item.figure, *(plan.figure for plan in plans)])
        return replace(item, figure=figure, notes=list(dict.fromkeys(notes)))

    return dict(zip(items, rewriter.session.map(price, items.values()), strict=True))


def price_work(rewriter: Rewriter, work: Work, counts_writing: bool = False) -> Plan:
    try:
        plan = _first_plan(rewriter, work)
    except RecursionError:
        raise CannotPriceError("its plan is nested too deeply") from None
    is_stored = counts_writing and work.stores_rows
    writing = plan.rows * _row_written(rewriter, work.query) if is_stored else 0
    return (
        replace(plan, figure=total([plan.figure, round(writing, 2)]))
        if work.is_charged
        else Plan(0)
    )


def _row_written(rewriter: Rewriter, query: Query) -> float:
    """The figure for storing one of its rows. In a wide table, that is most of the work."""
    traits, columns = rewriter.traits, 0
    if traits.value_written:
        if write := as_write(query.text.sql):
            query = Query(replace(query.text, sql=as_query(work_of(write), traits)), query.version)
        columns = len(rewriter.session.columns(rewriter.rewrite(query, Purpose.COLUMNS)[0]))
    return traits.row_written + columns * traits.value_written


def _first_plan(rewriter: Rewriter, work: Work) -> Plan:
    try:
        return plan_of(rewriter, work.query, Purpose.PLAN if work.is_charged else Purpose.COLUMNS)
    except CannotPriceError as error:
        problem = error
    if not rewriter.traits.estimates_rows:
        for purpose in _fallbacks(rewriter, work):
            with contextlib.suppress(CannotPriceError):
                plan = plan_of(rewriter, work.query, purpose)
                return replace(plan, notes=(*plan.notes, _FALLBACKS[purpose]))
    raise problem


def _fallbacks(rewriter: Rewriter, work: Work) -> Iterator[Purpose]:
    """Other ways to plan a failed query. A computed variable can fail a required filter."""
    if not work.query.version.is_blank():
        yield Purpose.INLINE
    with contextlib.suppress(CannotPriceError):
        write = as_write(work.query.text.sql)
        text = replace(work.query.text, sql=work_of(write)) if write else work.query.text
        if (
            COMPUTED
            in rewriter.rewrite(Query(text, work.query.version), Purpose.UNFILTERED)[1].notes
        ):
            yield Purpose.UNFILTERED


def plan_of(rewriter: Rewriter, query: Query, purpose: Purpose) -> Plan:
    """The plan of a write if the engine will give one, and else of the query that does its work."""
    if not (write := as_write(query.text.sql)):
        return _planned(rewriter, query, purpose)
    notes, whole_rows = (*query.text.notes, *write.omissions), False
    try:
        is_whole = _is_planned_whole(rewriter, query, write, purpose)
        if is_whole and not _nests_recursion(rewriter, query, purpose):
            return _planned(rewriter, query, purpose)
    except AccessDenied:
        notes, whole_rows = (*notes, *[_DENIED] * (write.verb != "INSERT")), True
    sql = as_query(work_of(write, whole_rows), rewriter.traits)
    work = replace(query.text, sql=sql, notes=notes)
    return _planned(rewriter, Query(work, query.version), purpose)


def _planned(rewriter: Rewriter, query: Query, purpose: Purpose) -> Plan:
    traits = rewriter.traits
    statement, fragment = rewriter.rewrite(query, purpose)
    plan = rewriter.session.plan(statement)
    if purpose is Purpose.PLAN:
        plan = rewriter.with_spread(query, fragment, plan)
    words, notes = outline(fragment.sql), [*fragment.notes, *plan.notes]
    if "WITH RECURSIVE" in words:
        notes.append("No plan knows how deep a recursive query goes, so it may cost far more.")
    if traits.estimates_rows and _MAKES_ROWS.search(words):
        notes.append("No plan knows how long a list or a series is, so it may cost far more.")
    return Plan(total([plan.figure, fragment.extra]), plan.rows, tuple(notes))


def _is_planned_whole(rewriter: Rewriter, query: Query, write: Write, purpose: Purpose) -> bool:
    """Whether the engine can plan the write: its target must be stored, with the same columns."""
    if not rewriter.traits.plans_writes or purpose is Purpose.UNFILTERED:
        return False
    if query.version.is_blank():
        return True
    name = query.version.resolve(name_of(write.target, rewriter.traits), query.text.scope)
    if not isinstance(entry := query.version.get(name), Table):
        return not isinstance(entry, View)
    if first_state(entry.contents) != Stored(name) or alterations(entry.contents):
        return False
    if write.verb == "INSERT" or not rewriter.read(name, query.version, purpose).sql:
        return True
    # Made-up rows cannot be a target. The write is still planned, so that a trigger is refused.
    rewriter.session.plan(rewriter.rewrite(query, Purpose.COLUMNS)[0])
    return False


def _nests_recursion(rewriter: Rewriter, write: Query, purpose: Purpose) -> bool:
    """Whether a write reads a recursive query, on an engine that takes one only in a query."""
    if rewriter.traits.nests_recursion or write.version.is_blank():
        return False
    return "( WITH RECURSIVE" in outline(rewriter.rewrite(write, purpose)[1].sql)


def require_prices(
    items: Mapping[str, Item], kind: str, remedy: str, above: Mapping[str, str] | None = None
) -> None:
    """Raise one error that gives each cause once, and has every item's in `unpriced`.

    `above` maps an item to the failed one that it is built on. It is listed under that one.
    """
    if not (failed := {name: item for name, item in items.items() if item.problem}):
        return
    room, above = min(max(_LONGEST_CAUSES // len(failed), 40), 1500), above or {}
    whys = {
        name: clip(item.problem + (item.statement and f", in: {item.statement}"), room)
        for name, item in failed.items()
    }
    causes: dict[str, list[str]] = {}
    for name in failed:
        causes.setdefault(failed[above.get(name, name)].problem, []).append(name)
    lines = [f"{len(failed)} of {len(items)} {kind} have no price."] * (len(failed) > 1)
    for names in causes.values():
        first, *others = (name for name in names if name not in above)
        lines.append(f"{first} cannot be priced: {whys[first]}")
        if others:
            lines.append(f"  The same goes for {_some(others)}.")
        if below := [name for name in names if name in above]:
            lines.append(f"  That stops {len(below):,} below: {_some(below)}.")
    raise CannotPriceError("\n".join([*lines, remedy]), unpriced=whys, advice=remedy)


def _some(names: Sequence[str]) -> str:
    return ", ".join(sorted(names)[:3]) + f" and {len(names) - 3:,} more" * (len(names) > 3)


def estimate_of(
    rewriter: Rewriter, items: Mapping[str, Item], notes: Sequence[str] = ()
) -> CostEstimate:
    session, warehouse, traits = rewriter.session, rewriter.session.warehouse, rewriter.traits
    figures = {name: item.figure for name, item in items.items()}
    metadata = {
        traits.figure: figures,
        "rate": float(warehouse.rate),
        "breakdown": {name: amount_of(session, figure) for name, figure in figures.items()},
        "notes": [
            *notes,
            *(f"{name}: {note}" for name, item in items.items() for note in item.notes),
        ],
    }
    amount = amount_of(session, *figures.values())
    return CostEstimate(amount, warehouse.unit, traits.basis, metadata)


def amount_of(session: Session, *figures: float) -> float:
    """The sum of a warehouse's own figures, in the estimate's unit.

    It is worked out in decimal, so that 3 rows at 0.1 do not pass a cap of 0.3.
    """
    rate = exact(float(session.warehouse.rate))
    return float(sum(map(exact, figures)) * rate / session.traits.per)


def figure_of(session: Session, amount: float) -> float:
    """The figure that an amount buys, which is the reverse of `amount_of`."""
    rate = exact(float(session.warehouse.rate))
    return float(exact(amount) * session.traits.per / rate) if rate else math.inf


def total(figures: Iterable[float]) -> float:
    """A sum in decimal, so that 0.1 and 0.2 make 0.3."""
    return float(sum(map(exact, figures)))
