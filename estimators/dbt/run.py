"""The queries that `dbt run` would send, written so that a stale warehouse can plan them.

Models are taken parents first. One is fresh if the warehouse holds it as the candidate would
build it, and is then read as it is. For any other, its readers get:

    a view                              its query
    a table, if the engine counts rows  a stand-in of its estimated size
    a table on any other engine         the stored one if that will do, and else its query
"""

import contextlib
import functools
from dataclasses import dataclass, field, replace

from kapso_cost.estimators.dbt.project import Node, Project
from kapso_cost.estimators.dbt.warehouse import Warehouse
from kapso_cost.estimators.sql.definitions import Definition, inline
from kapso_cost.estimators.sql.dialects import BIGQUERY, POSTGRESQL, Dialect
from kapso_cost.estimators.sql.estimator import blaming
from kapso_cost.estimators.sql.names import name_of
from kapso_cost.estimators.sql.script import Script
from kapso_cost.estimators.sql.session import Query, SizingSession
from kapso_cost.estimators.sql.stand_ins import StandIn, expected_rows, from_stored, made_up
from kapso_cost.estimators.sql.tokens import Sql, compose

_AS_STORED = "at its stored size, which may change: this engine cannot estimate the new one"
_AS_QUERY = "through its query, as it is not built yet and this engine cannot estimate its size"


@dataclass
class Run:
    project: Project
    selected: frozenset[str]
    warehouse: Warehouse
    next_runs: frozenset[str]
    has_vars: bool  # the caller's, which need not be those that the stored views were made with
    shared: Script  # holds the definitions and sizes that all models see
    _changed: set[str] = field(default_factory=set)
    _for_readers: dict[str, list[str]] = field(default_factory=dict)  # notes, by model
    _written_out: dict[str, Sql] = field(default_factory=dict)

    def scripts(self) -> dict[str, Script]:
        """For each model that is selected, and each of the project's hooks that does work."""
        scripts = self._hooks("on-run-start")
        models = self.project.lineage(self.selected)
        read = {parent for key in models for parent in self.project.nodes[key].parents}
        for key in models:
            with blaming(name := self.project.label(key)):
                script = self._model(key, has_readers=key in read)
            if key in self.selected:
                scripts[name] = script
        return dict(sorted((scripts | self._hooks("on-run-end")).items()))

    @property
    def _dialect(self) -> Dialect:
        return self.shared.session.dialect

    def _hooks(self, tag: str) -> dict[str, Script]:
        scripts = {}
        for key in self.project.hooks(tag):
            script = self.shared.fork()
            with blaming(name := self.project.label(key)):
                script.follow(self.project.code[key].query)
            self.shared.definitions |= script.definitions
            if script.queries:
                scripts[name] = script
        return scripts

    def _model(self, key: str, has_readers: bool) -> Script:
        node, code, script = self.project.nodes[key], self.project.code[key], self.shared.fork()
        if not self._is_fresh(key):
            self._changed.add(key)
        if not (node.is_view or node.is_table) and (key in self.selected or key in self._changed):
            raise ValueError(f"the work of its materialization, {node.materialized}, is not known")
        inherited = [note for each in node.parents for note in self._for_readers.get(each, ())]
        if node.is_view:
            self._for_readers[key] = list(dict.fromkeys(inherited))
        else:
            script.notes += inherited
        is_run = key in self.selected and not node.is_ephemeral
        script.follow(code.before if is_run else "")
        query = script.query(code.statement(self._dialect))
        if node.is_table:
            script.queries.append(self._with_fallback(key, replace(query, is_model=True)))
        if key in self.next_runs:
            self._merge(node, script)
        after = f"{self._indexes(key)};{code.after}" if is_run else ""
        if (key in self._changed or node.is_ephemeral) and (has_readers or after.strip("; \n")):
            self._define(key, query, script)
        script.follow(after)
        return script

    def _merge(self, node: Node, script: Script) -> None:
        strategy = node.incremental_strategy
        if strategy == "microbatch":
            script.notes.append("It is priced as one batch of all its input: an upper bound.")
        is_keyed = node.unique_key and strategy != "append"
        if is_keyed or strategy in ("insert_overwrite", "microbatch"):
            script.queries.append(_all_of(node.name(self._dialect)))
            script.notes.append("Its merge is counted as one read of its whole table.")

    def _indexes(self, key: str) -> str:
        node = self.project.nodes[key]
        if self._dialect != POSTGRESQL or not node.is_table or key in self.next_runs:
            return ""
        keys = (", ".join(index["columns"]) for index in node.indexes or ())
        return ";".join(f"CREATE INDEX ON {node.relation} ({columns})" for columns in keys)

    def _is_fresh(self, key: str) -> bool:
        node, built = self.project.nodes[key], self.warehouse.built
        is_there = key in self.warehouse.stored or node.is_ephemeral
        if not is_there or key not in built.code or self._changed.intersection(node.parents):
            return False
        if self.has_vars and node.materialized == "view":
            return False
        old = built.nodes[key]
        return (node.is_view, node.layout) == (old.is_view, old.layout) and (
            self.project.code[key].essence(self._dialect) == built.code[key].essence(self._dialect)
        )

    def _define(self, key: str, query: Query, script: Script) -> None:
        node, session = self.project.nodes[key], script.session
        name = name_of(node.name(self._dialect))
        name = name if node.is_ephemeral else script.full_name(name)
        sql: Sql | None = query.sql
        if node.is_table and isinstance(session, SizingSession):
            stand_in = self._stand_in(key, query, session)
            sql = stand_in.query
            if stand_in.growth != 1:
                self.shared.growth[name] = stand_in.growth
            self._tell_readers(key, f"at its estimated size, {stand_in.rows:,.0f} rows")
        elif node.is_table:
            sql = None if self.warehouse.has_table(key) else sql
            self._tell_readers(key, _AS_QUERY if sql else _AS_STORED)
        if sql:
            script.definitions[name] = self.shared.definitions[name] = Definition(sql)

    def _tell_readers(self, key: str, how: str) -> None:
        self._for_readers[key] = [f"It reads {self.project.label(key)} {how}."]

    def _stand_in(self, key: str, query: Query, session: SizingSession) -> StandIn:
        table, new = self.project.nodes[key].name(self._dialect), session.shape(query)
        if not self.warehouse.has_table(key) or (stored := session.shape(_all_of(table))).rows <= 1:
            return made_up(new)
        rows = stored.rows
        if key not in self.next_runs:
            rows = expected_rows(stored.rows, self._old_guess(key, session), new.rows)
        return from_stored(table, stored, new, rows, session.row_id)

    def _old_guess(self, key: str, session: SizingSession) -> float | None:
        """The rows that the planner expects from the query that built the stored table."""
        built = self.warehouse.built

        def query(key: str) -> Sql:
            parents = (each for each in built.nodes[key].parents if each in built.nodes)
            inlined = {each: query(each) for each in parents if built.nodes[each].is_ephemeral}
            return self._inlined(built, key, inlined)

        with contextlib.suppress(KeyError, ValueError):  # it did not compile, or no longer plans
            return session.shape(Query(query(key), self.shared.params)).rows
        return None

    def _with_fallback(self, key: str, query: Query) -> Query:
        """A stored table will not do for a reader of a column that it lacks."""
        if isinstance(self.shared.session, SizingSession):
            return query
        if not self._changed.intersection(self.project.nodes[key].parents):
            return query
        return replace(query, fallback=functools.partial(self._write_out, key))

    def _write_out(self, key: str) -> Sql:
        """A model's query, with that of each changed model under it."""
        if key not in self._written_out:
            nodes, inlined = self.project.nodes, {}
            for parent in nodes[key].parents:
                if parent in self._changed or (parent in nodes and nodes[parent].is_ephemeral):
                    inlined[parent] = self._with_stored_rows(parent, self._write_out(parent))
            self._written_out[key] = self._inlined(self.project, key, inlined)
        return self._written_out[key]

    def _with_stored_rows(self, key: str, query: Sql) -> Sql:
        if key not in self.next_runs:
            return query
        stored = _all_of(self.project.nodes[key].name(self._dialect)).sql
        outer = "FULL" if self._dialect == BIGQUERY else ""
        return compose(f"{{}} {outer} UNION ALL BY NAME ( {{}} )", stored, query)

    def _inlined(self, project: Project, key: str, parents: dict[str, Sql]) -> Sql:
        definitions = {
            name_of(project.nodes[parent].name(self._dialect)): Definition(sql)
            for parent, sql in parents.items()
        }
        return inline(project.code[key].statement(self._dialect), definitions.get, [])


def _all_of(table: Sql) -> Query:
    return Query(compose("SELECT * FROM {}", table))
