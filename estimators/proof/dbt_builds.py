"""What a dbt node finds in the place of a warehouse during a proof: the scratch tables."""

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.dbt.node_run import NodeRun
from kapso_cost.estimators.dbt.queries import Answer, Answered, Queries
from kapso_cost.estimators.dbt.runners import Runner
from kapso_cost.estimators.interface import Name, Rows, Statement
from kapso_cost.estimators.proof.building import Build
from kapso_cost.estimators.sql.overlay.entries import Query, Table, Text, Version, View
from kapso_cost.estimators.sql.planning.fragments import Fragment
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.sql.planning.running import OverLimit
from kapso_cost.estimators.sql.planning.tables import Purpose
from kapso_cost.estimators.sql.reading.tokens import Sql, compose, render

_SEED_ROWS_AT_ONCE = 2000


def build_node(
    runner: Runner, key: str, relation: str, targets: tuple[str, str], build: Build
) -> None:
    """Have dbt run a node on a build. `targets` has the name of this target, and of another."""
    runner.process.request("pretend", targets[build.stage.is_another_target], build.stage.now)
    runner.rehearse(key, run := _NodeBuild(build, relation))
    if run.error:
        raise run.error
    if run.problem:
        raise CannotPriceError(run.problem)
    run.tidy()


class _NodeBuild(NodeRun):
    def __init__(self, build: Build, relation: str) -> None:
        super().__init__(build.overlay, build.routines, _Answers(build), relation)
        self.script: Build = build
        self.error: Exception | None = None

    def _on_execute(self, text: str, fetch: bool) -> Answer | None:
        try:
            return super()._on_execute(text, fetch)
        except (CannotPriceError, OverLimit) as error:  # dbt is only told that it has failed
            self.error = self.error or error
            raise CannotPriceError("it has failed") from None

    def _on_seed(
        self, relation: str, columns: list[str], count: int, rows: list[list[str | None]] | None
    ) -> bool:
        if rows is None:
            return True
        self._on_execute(f"CREATE OR REPLACE TABLE {relation} ({', '.join(columns)})", False)
        kinds = [kind for _, kind in self._columns(self.name)]
        for start in range(0, count, _SEED_ROWS_AT_ONCE):
            listed = (
                ", ".join(
                    f"CAST({render(self._literal(v))} AS {k})"
                    for v, k in zip(row, kinds, strict=True)
                )
                for row in rows[start : start + _SEED_ROWS_AT_ONCE]
            )
            self._on_execute(f"INSERT INTO {relation} VALUES ({'), ('.join(listed)})", False)
        return False

    def _on_free(self, text: str) -> None:
        self._on_execute(text, False)

    def _on_batch(self) -> None:
        pass


class _Built(Rewriter):
    """Rewrites a macro's query for the scratch tables."""

    def __init__(self, build: Build) -> None:
        super().__init__(build.session)
        self._build = build

    def rewrite(self, query: Query, purpose: Purpose) -> tuple[Statement, Fragment]:
        sql, setup = self._build.statement_of(query.text)
        return self.session.statement(sql, setup), Fragment(sql)

    def columns(self, name: Name, version: Version) -> dict[str, str] | None:
        if isinstance(version.get(name), Table | View):
            whole = Text(compose("SELECT * FROM {}", self._build.scratch.named(name)))
            return dict(self._build.scratch.columns(*self._build.statement_of(whole)))
        stored = self.session.describe(name) if version.exists(name) else None
        return dict(stored.columns) if stored else None


class _Answers(Queries):
    def __init__(self, build: Build) -> None:
        super().__init__(_Built(build), None)
        self._build = build

    def columns(self, query: Query) -> list[tuple[str, str]]:
        return list(self._build.scratch.columns(*self._build.statement_of(query.text)))

    def answer(self, query: Query) -> Answered:
        self._answers.clear()  # as the tables change
        return super().answer(query)

    def _fetch(self, statement: Statement, is_free: bool, sql: Sql) -> Rows:
        return self._build.ask(statement)
