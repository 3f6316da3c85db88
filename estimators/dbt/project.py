"""A dbt project at one ref, as far as its price goes. A key is one of dbt's unique ids."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from kapso_cost.estimators.sql.splitting import split
from kapso_cost.estimators.sql.tokens import PLACEHOLDER, QUOTED, STRING, Sql
from kapso_cost.estimators.sql.writes import is_query
from kapso_cost.estimators.values import Traits

_TABLES = ("table", "incremental", "materialized_view", "dynamic_table", "external")


@dataclass(frozen=True)
class Node:
    """A model, or a hook of the project's."""

    relation: str
    materialized: str
    parents: Sequence[str]
    language: str
    tags: Sequence[str]
    layout: str  # its partitions and clusters
    indexes: Sequence[Mapping[str, Any]] | None
    unique_key: object
    incremental_strategy: str | None
    full_refresh: bool | None

    @property
    def is_ephemeral(self) -> bool:
        return self.materialized == "ephemeral"

    @property
    def is_view(self) -> bool:
        return self.materialized == "view" or self.is_ephemeral

    @property
    def is_table(self) -> bool:
        return self.materialized in _TABLES

    def appends(self, full_refresh: bool) -> bool:
        """Whether a run adds to its table, if that exists. Its own setting beats the flag."""
        refreshes = full_refresh if self.full_refresh is None else self.full_refresh
        return self.materialized == "incremental" and not refreshes

    def name(self, dialect: Traits) -> Sql:
        [(_, name)] = split(self.relation, dialect)
        return name


@dataclass(frozen=True)
class Code:
    before: str  # the hooks
    query: str
    after: str
    run_id: str
    run_time: str

    def statement(self, dialect: Traits) -> Sql:
        statements = [sql for _, sql in split(self.query, dialect)]
        if len(statements) != 1 or not is_query(statements[0]):
            raise ValueError("a model must be one query")
        return statements[0]

    def essence(self, dialect: Traits) -> list[str]:
        """Its query without comments, spacing, case, or what differs from one run to the next."""
        lasting = self.query.replace(self.run_id, "").replace(self.run_time, "")
        tokens = (token for _, sql in split(lasting, dialect) for token in sql)
        return [t.text if t.word in (STRING, QUOTED, PLACEHOLDER) else t.word for t in tokens]


@dataclass(frozen=True)
class Project:
    name: str = ""
    adapter: str = ""
    dbt_version: str = ""
    nodes: Mapping[str, Node] = field(default_factory=dict)
    code: Mapping[str, Code] = field(default_factory=dict)  # of the nodes that were compiled

    def label(self, key: str) -> str:
        """A node's name, after its package's if that is not this project."""
        return key.partition(".")[2].removeprefix(f"{self.name}.")

    def hooks(self, tag: str) -> list[str]:
        return [key for key, node in self.nodes.items() if not is_model(key) and tag in node.tags]

    def lineage(self, keys: Iterable[str]) -> list[str]:
        """Those SQL models, and all that they are built on, parents first."""
        parents: dict[str, list[str]] = {}
        pending = sorted(keys)
        while pending:
            key = pending.pop()
            if key not in parents and key in self.nodes and self.nodes[key].language == "sql":
                parents[key] = sorted(self.nodes[key].parents)
                pending += parents[key]
        order = graphlib.TopologicalSorter(parents).static_order()
        return [key for key in order if key in parents and is_model(key)]


def is_model(key: str) -> bool:
    return key.startswith("model.")
