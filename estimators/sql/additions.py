"""Rows that a script adds to a stored table, and that its later statements would read."""

from dataclasses import dataclass, field, replace

from kapso_cost.estimators.sql.names import Name
from kapso_cost.estimators.sql.session import Query, SizingSession
from kapso_cost.estimators.sql.stand_ins import StandIn, made_up
from kapso_cost.estimators.sql.tokens import Sql, find
from kapso_cost.estimators.sql.writes import as_write, work_of

_SOURCES = ("SELECT", "FROM", "TABLE")


@dataclass
class Additions:
    stored: Query  # all that the table holds now
    sources: list[Query] = field(default_factory=list)  # each gives rows that are added

    def stand_in(self, name: Name, session: SizingSession) -> StandIn:
        """Made-up rows replace a table that cannot be scaled: an empty or a partitioned one."""
        stored = session.shape(self.stored)
        rows = stored.rows + sum(session.shape(source).rows for source in self.sources)
        if stored.rows <= 1 or session.shape(replace(self.stored, growth={name: 2})) == stored:
            return made_up(replace(stored, rows=rows))
        return StandIn(None, rows, rows / stored.rows)


def added_by(statement: Sql) -> Sql:
    """The query for the rows that it adds. Empty if it adds none, or only the few that it lists."""
    if not (write := as_write(statement)):
        return ()
    selects = write.verb == "INSERT" and any(t.word in _SOURCES for t in write.rest)
    merges = write.verb == "MERGE" and find(write.rest, "THEN INSERT") < len(write.rest)
    is_listed = find(write.rest, "VALUES") < find(write.rest, *_SOURCES)
    return work_of(write) if merges or (selects and not is_listed) else ()
