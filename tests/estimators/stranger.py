"""A warehouse as someone else would write it: from public names, with the least of traits."""

import contextlib
import json
from dataclasses import dataclass

import duckdb

from kapso_cost import CannotPriceError
from kapso_cost.estimators import Plan, Relation, Rows, Traits, Warehouse


@dataclass(frozen=True)
class Metered(Warehouse):
    """It bills each row of each table that a query scans."""

    database: str

    traits = Traits(dialect="duckdb", figure="rows_scanned", basis="the rows scanned")

    def open(self):
        return duckdb.connect(self.database, read_only=True)

    def plan(self, connection, statement):
        [[_, text]] = ask(connection, f"EXPLAIN (FORMAT JSON) {statement.sql}").rows
        sizes = dict(ask(connection, "SELECT table_name, estimated_size FROM duckdb_tables").rows)
        return Plan(sum(sizes[table] for table in scanned(json.loads(text))))

    def describe(self, connection, name):
        with contextlib.suppress(CannotPriceError):
            columns = dict(ask(connection, f'FROM "{name[-1]}" LIMIT 0').columns)
            view = dict(ask(connection, "SELECT view_name, sql FROM duckdb_views").rows).get(
                name[-1]
            )
            return Relation(columns, view, "view") if view else Relation(columns)
        return None

    def run(self, connection, statement):
        if any(len(name) > 1 for name in self.calls(connection, statement)):
            raise CannotPriceError("it calls a function that is not built in")
        found = ask(connection, statement.sql)
        return Rows(found.columns, found.rows[: statement.most_rows])

    def write(self, connection, statement):
        return self.run(connection, statement)


def ask(connection, sql):
    try:
        rows = connection.execute(sql).fetchall()
    except duckdb.Error as error:
        raise CannotPriceError(str(error)) from None
    return Rows([(name, str(kind)) for name, kind, *_ in connection.description], rows)


def scanned(operators):
    for operator in operators:
        if table := operator["extra_info"].get("Table"):
            yield table.split(".")[-1].strip('"')
        yield from scanned(operator["children"])
