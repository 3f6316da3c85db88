"""Every query that verifying an item may send, with its price. Nothing here reads a row."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.proof import ItemProof, Terms
from kapso_cost.contract.text import clip
from kapso_cost.estimators.sql.overlay import Query
from kapso_cost.estimators.sql.pieces import Piece
from kapso_cost.estimators.sql.pricing import total
from kapso_cost.estimators.sql.running import Allowance
from kapso_cost.estimators.sql.tables import Purpose
from kapso_cost.estimators.sql.tokens import Sql
from kapso_cost.estimators.values import Name, Statement
from kapso_cost.estimators.verifying.chance import with_fixed_clock
from kapso_cost.estimators.verifying.columns import mismatches, paired
from kapso_cost.estimators.verifying.difference import SAMPLE_ROWS, Comparer
from kapso_cost.estimators.verifying.lineage import DefiningRewriter
from kapso_cost.estimators.verifying.pairing import Pair, Reached, label


@dataclass(frozen=True)
class Comparing:
    """The queries that compare one result, in the order in which they may be needed."""

    comparer: Comparer
    digests: Statement | None
    details: Statement
    base_with_itself: Statement


@dataclass(frozen=True)
class Runs:
    """The queries for one result. A new one is only measured."""

    where: str  # how a reason starts, if its item has other results too
    ours: Statement
    base: Statement | None = None
    comparing: Comparing | None = None
    notes: Sequence[str] = ()

    def statements(self) -> Iterator[Statement]:
        yield from filter(None, [self.ours, self.base])
        if each := self.comparing:
            yield from filter(None, [each.digests, each.details, each.base_with_itself])


@dataclass(frozen=True)
class Planned:
    verdict: ItemProof  # unless a run shows otherwise
    runs: Sequence[Runs] = ()
    figure: float = 0


class _Differs(Exception):
    """Its arguments are the reason, and the columns."""


@dataclass(frozen=True)
class Planner:
    definitions: DefiningRewriter
    allowance: Allowance
    terms: Terms

    def plan(self, item: Reached) -> Planned:
        verdict = ItemProof(name=item.name, status=item.status, reason=item.reason)
        try:
            runs = [self._runs(item, pair) for pair in item.pairs]
            prices = [self.allowance.price(each) for run in runs for each in run.statements()]
        except _Differs as differs:
            reason, columns = differs.args
            return Planned(
                ItemProof(name=item.name, status="differs", reason=reason, columns=columns)
            )
        except CannotPriceError as error:
            reason = item.reason or clip(error.message, 1000)
            return Planned(ItemProof(name=item.name, status="unverifiable", reason=reason))
        return Planned(verdict, runs, total(prices))

    def _runs(self, item: Reached, pair: Pair) -> Runs:
        where = f"in {label(pair.key)}, " if len(item.builds) > 1 else ""
        ours, notes = self._alone(item, pair.ours)
        if pair.base is None:
            return Runs(where, ours, notes=notes)
        base, more = self._alone(item, pair.base)
        comparing, changes = self._comparing(pair.base, pair.ours, where)
        return Runs(where, ours, base, comparing, [*notes, *more, *changes])

    def _alone(self, item: Reached, query: Query) -> tuple[Statement, Sequence[str]]:
        """The query to measure, which reads the tables of other items as they are stored."""

        def is_stored(name: Name) -> bool:
            stored = self.definitions.session.describe(name)
            return name not in item.builds and stored is not None and stored.kind != "view"

        with contextlib.suppress(CannotPriceError):  # a stored table may lack a column
            return self._measuring(DefiningRewriter(self.definitions.session, is_stored), query)
        return self._measuring(self.definitions, query)

    def _measuring(
        self, definitions: DefiningRewriter, query: Query
    ) -> tuple[Statement, Sequence[str]]:
        _, piece = definitions.rewrite(query, Purpose.RUN)
        statement = replace(self._statement(piece.sql, query, piece), most_rows=0)
        self.allowance.price(statement)
        return statement, piece.notes

    def _comparing(self, base: Query, ours: Query, where: str) -> tuple[Comparing, list[str]]:
        session = self.definitions.session
        old, new = (self.definitions.rewrite(query, Purpose.RUN)[1] for query in (base, ours))
        both = old.beside([new])
        if both.doubts:
            raise CannotPriceError(f"{where}its rows cannot be told, as {both.doubts[0]}")
        before = session.columns(self._statement(old.sql, base, old))
        after = session.columns(self._statement(new.sql, ours, new))
        if found := list(mismatches(before, after, session.traits)):
            reason = clip("; ".join(dict.fromkeys(clause for _, clause in found)), 1000)
            raise _Differs(where + reason, tuple(dict.fromkeys(name for name, _ in found)))
        comparer = Comparer(paired(before, after, session.traits), session.traits)
        digests = comparer.digests(old.sql, new.sql) if session.traits.row_hash else None
        comparing = Comparing(
            comparer,
            self._statement(digests, ours, both) if digests else None,
            self._statement(comparer.details(old.sql, new.sql), ours, both),
            self._statement(comparer.count(old.sql, old.sql), base, old),
        )
        types = zip(before, after, strict=True)
        return comparing, [f"{a[0]} was {a[1]}, and is now {b[1]}." for a, b in types if a != b]

    def _statement(self, sql: Sql, query: Query, piece: Piece) -> Statement:
        setup = (*query.text.place.setup, *piece.preamble)
        statement = self.definitions.session.statement(with_fixed_clock(sql), setup)
        terms = self.terms
        return replace(statement, seconds=terms.seconds, memory=terms.memory, most_rows=SAMPLE_ROWS)
