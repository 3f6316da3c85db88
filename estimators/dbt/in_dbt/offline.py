"""An adapter with no connection. All that it would send or look up goes to the estimator.

Look-ups are answered at the adapter's Python methods, since a project can override the macros
behind them. Whatever is not answered here finds a handle that refuses it, and reaches nothing.
"""

import dataclasses
import functools
import re
import socket
import types
from collections.abc import Sequence
from typing import Any, NoReturn

from kapso_cost.estimators.dbt.in_dbt.channel import Channel

Answer = tuple[Sequence[str], Sequence[Sequence[object]]]  # the names of columns, and rows

NOTHING: Answer = ((), ())
_PASSED: Answer = (("failures", "should_warn", "should_error"), [(0, False, False)])
_IS_A_TEST = re.compile(r"(?s)\bas failures,.*\bas should_warn,.*\bas should_error\s+from\b")
_MOST_CELLS = 100_000  # of a seed, that a macro's query can read before the seed is loaded


class Unanswered:
    """Stands for a client or a connection."""

    closed = False

    def __init__(self, offline: "Offline") -> None:
        self._offline = offline

    def __getattr__(self, name: str) -> Any:
        if name in ("checkpoint", "close", "commit", "rollback"):
            return lambda *_, **__: None
        self._offline.refuse(name)


class Offline:
    unplanned: Sequence[str] = ()  # the settings of a model whose cost a plan may not show
    # What dbt's own macros ask for their housekeeping, and an answer that leads to no work.
    housekeeping: Sequence[tuple[str, Answer]] = ()

    def __init__(self, adapter: Any, channel: Channel) -> None:
        self.adapter, self.ask = adapter, channel.ask
        self.node: Any = None
        self.aliases: dict[str, str] = {}  # for what differs from one run of dbt to the next

    def install(self) -> None:
        from dbt.adapters.contracts.connection import ConnectionState

        def open_(_: object, connection: Any) -> Any:
            connection.handle, connection.state = Unanswered(self), ConnectionState.OPEN
            return connection

        connections = self.adapter.connections
        type(connections).open = classmethod(open_)
        connections.query_header = None
        connections.execute, connections.add_query = self.execute, self.add_query
        for name in ("begin", "commit", "rollback_if_open", "release"):
            setattr(connections, name, lambda: None)
        self.replace(
            get_relation=self.get_relation,
            get_columns_in_relation=self.get_columns_in_relation,
            get_column_schema_from_query=self.get_column_schema_from_query,
            list_relations=lambda database, schema: self.list_relations(database, schema),
            list_relations_without_caching=lambda at: self.list_relations(at.database, at.schema),
            list_schemas=self.list_schemas,
            check_schema_exists=self.check_schema_exists,
            submit_python_job=lambda *_, **__: self.refuse("submit_python_job"),
            **dict.fromkeys(["cache_added", "cache_dropped", "cache_renamed"], lambda *_: ""),
        )
        self._intercept_seeds()
        self._keep_macro_contexts()
        for owner, name in ((socket.socket, "connect"), (socket, "getaddrinfo")):
            setattr(owner, name, lambda *_, **__: self.refuse("a socket"))

    def replace(self, **methods: object) -> None:
        vars(self.adapter).update(methods)

    def refuse(self, what: str) -> NoReturn:
        self.ask("unanswered", what)
        raise AssertionError("the estimator refuses each of these")

    def aliased(self, sql: str) -> str:
        for text, alias in self.aliases.items():
            sql = sql.replace(text, alias)
        return sql

    def answer(self, sql: str, fetch: bool) -> Answer:
        for pattern, answer in self.housekeeping:
            if re.fullmatch(pattern, " ".join(sql.split()), re.IGNORECASE):
                return answer
        if self.node.resource_type == "test" and _IS_A_TEST.search(sql):
            self.ask("execute", sql, False)
            return _PASSED
        answer = self.ask("execute", sql, fetch)
        return answer or NOTHING

    def execute(
        self, sql: str, auto_begin: bool = False, fetch: bool = False, limit: int | None = None
    ) -> tuple[Any, Any]:
        from dbt_common.clients.agate_helper import empty_table, table_from_data_flat

        names, rows = self.answer(self.aliased(sql), bool(fetch))
        unique = [
            f"{name}_{names[:n].count(name) + 1}" if name in names[:n] else name
            for n, name in enumerate(names)
        ]
        records = [dict(zip(unique, row, strict=True)) for row in rows[:limit]]
        table = table_from_data_flat(records, unique) if unique else empty_table()
        return self.response(len(records)), table

    def response(self, rows: int) -> Any:
        """Of the adapter's own class, with a zero or an empty text for each of its own figures."""
        kind = self._response_class
        blanks = {f.name: 0 if "int" in str(f.type) else "" for f in dataclasses.fields(kind)}
        return kind(**blanks | {"_message": "OK", "code": "SUCCESS", "rows_affected": rows})

    @functools.cached_property
    def _response_class(self) -> Any:
        from dbt.adapters.contracts.connection import AdapterResponse

        home = type(self.adapter.connections).__module__
        own = (each for each in AdapterResponse.__subclasses__() if each.__module__ == home)
        return next(own, AdapterResponse)

    def add_query(
        self, sql: str, auto_begin: bool = True, bindings: object = None, *_: object, **__: object
    ) -> tuple[Any, Any]:
        if bindings:
            self.refuse("a statement with bindings")
        rows = self.answer(self.aliased(sql), fetch=True)[1]
        cursor = types.SimpleNamespace(
            fetchall=lambda: rows, fetchone=lambda: next(iter(rows), None)
        )
        return self.adapter.connections.get_thread_connection(), cursor

    def relation(
        self, database: str | None, schema: str | None, name: str, kind: str | None
    ) -> Any:
        quoting = self.adapter.config.quoting
        if self.node and getattr(self.node, "alias", None) == name:
            quoting = {
                **quoting,
                **{
                    k: v
                    for k, v in (self.node.config.get("quoting") or {}).items()
                    if v is not None
                },
            }
        kind = kind and kind.replace(" ", "_")
        known = not kind or kind in [str(each) for each in self.adapter.Relation.get_relation_type]
        return self.adapter.Relation.create(
            database, schema, name, kind if known else "table", quote_policy=quoting
        )

    def get_relation(self, database: str | None, schema: str | None, identifier: str) -> Any:
        kind = self.ask("kind", str(self.relation(database, schema, identifier, None)))
        return self.relation(database, schema, identifier, kind) if kind else None

    def list_relations(self, database: str, schema: str) -> list[Any]:
        place = self.relation(database, schema, "", None).without_identifier()
        found = self.ask("relations", str(place))
        return [self.relation(database, schema, name, kind) for name, kind in found]

    def list_schemas(self, database: str | None) -> Any:
        database = database or self.adapter.config.credentials.database
        relation = self.relation(database, None, "", None).include(schema=False, identifier=False)
        return self.ask("schemas", database if database[0] in '"`' else str(relation))

    def check_schema_exists(self, database: str, schema: str) -> bool:
        return schema.lower() in map(str.lower, self.list_schemas(database))

    def get_columns_in_relation(self, relation: Any) -> list[Any]:
        name = relation.render() if hasattr(relation, "render") else str(relation)
        return [self.column(*each) for each in self.ask("columns", name)]

    def get_column_schema_from_query(self, sql: str) -> list[Any]:
        columns = (self.column(*each) for each in self.ask("columns_of", self.aliased(sql)))
        return [leaf for c in columns for leaf in (c.flatten() if hasattr(c, "flatten") else [c])]

    def column(self, name: str, kind: str) -> Any:
        is_sized = re.fullmatch(r"[\w ]+\([\d, ]+\)", kind)
        column_class = self.adapter.Column
        return column_class.from_description(name, kind) if is_sized else column_class(name, kind)

    def load_seed(self, model: Any, table: Any) -> str:
        given, quote = (
            model["config"].get("column_types") or {},
            model["config"].get("quote_columns"),
        )
        columns = [
            f"{self.adapter.quote_seed_column(name, quote)} "
            f"{given.get(name) or self.adapter.convert_type(table, n)}"
            for n, name in enumerate(table.column_names)
        ]
        seed = "seed", self.node.relation_name, columns, len(table.rows)
        is_small = len(table.rows) * len(columns) <= _MOST_CELLS
        if is_small or self.ask(*seed, None):  # which answers whether it needs the rows after all
            self.ask(*seed, [[v if v is None else str(v) for v in row] for row in table.rows])
        return ""

    def _intercept_seeds(self) -> None:
        """Each adapter loads a seed in its own way, and none of those ways has a plan."""
        from dbt.clients.jinja import MacroGenerator

        call = MacroGenerator.__call__

        def call_macro(generator: Any, *args: Any, **kwargs: Any) -> Any:
            if generator.macro.unique_id == "macro.dbt.load_csv_rows":
                return self.load_seed(*args, **kwargs)
            return call(generator, *args, **kwargs)

        MacroGenerator.__call__ = call_macro

    def _keep_macro_contexts(self) -> None:
        """dbt makes one for each drop and rename, which is a third of a rehearsal's time."""
        make, contexts = self.adapter._macro_context_generator, {}

        def context_for(macro: Any, *others: object) -> Any:
            if macro.unique_id not in contexts:
                contexts[macro.unique_id] = make(macro, *others)
            return contexts[macro.unique_id]

        self.adapter.set_macro_context_generator(context_for)
