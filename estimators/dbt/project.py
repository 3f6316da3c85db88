"""A dbt project at one ref, as dbt has parsed it. A key is one of dbt's unique ids."""

import collections
import functools
import graphlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class DbtNode:
    kind: str  # dbt's resource type
    relation: str
    materialized: str
    language: str
    parents: Sequence[str]
    path: str  # from the repository's root. Empty for a node of a package that was downloaded.
    fingerprint: str
    is_volatile: bool
    settings: Mapping[str, str]  # that change the bill, and that a plan may not show

    @property
    def sends_nothing(self) -> bool:
        return self.materialized == "ephemeral" or self.kind == "unit_test"


@dataclass(frozen=True)
class Project:
    name: str = ""
    adapter: str = ""
    dbt_version: str = ""
    nodes: Mapping[str, DbtNode] = field(default_factory=dict)
    selected: Sequence[str] = ()
    excluded: Sequence[str] = ()
    first: Sequence[str] = ()  # the hooks of on-run-start
    last: Sequence[str] = ()
    variables: Mapping[str, str] = field(default_factory=dict)  # a digest of each that it read

    @classmethod
    def from_json(cls, found: Mapping[str, Any]) -> "Project":
        nodes = {key: DbtNode(**node) for key, node in found["nodes"].items()}
        return cls(**{**found, "nodes": nodes})

    @functools.cached_property
    def labels(self) -> dict[str, str]:
        """Each node's name, after its package's if that is not this project."""
        full = {key: key.partition(".")[2].removeprefix(f"{self.name}.") for key in self.nodes}
        hashed = (key for key in full if key.startswith("test.") and key.count(".") > 2)
        short = full | {key: full[key].rpartition(".")[0] for key in hashed}
        counts = collections.Counter(short.values())
        return {key: label if counts[label] == 1 else key for key, label in short.items()}

    def matches(self, other: "Project", key: str) -> bool:
        """Whether both have the node, and make its statements from the same Jinja and settings."""
        ours, theirs = self.nodes.get(key), other.nodes.get(key)
        return bool(ours and theirs and ours.fingerprint == theirs.fingerprint)

    def lineage(self, keys: Iterable[str]) -> list[str]:
        """Those nodes and all that they are built on, parents first."""
        parents: dict[str, list[str]] = {}
        pending = sorted(keys)
        while pending:
            if (key := pending.pop()) not in parents and key in self.nodes:
                parents[key] = sorted(self.nodes[key].parents)
                pending += parents[key]
        return [key for key in graphlib.TopologicalSorter(parents).static_order() if key in parents]
