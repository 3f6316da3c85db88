"""What the warehouse holds: the relations of another ref than the candidate."""

from collections.abc import Sequence
from dataclasses import dataclass

from kapso_cost.estimators.dbt.project import Project
from kapso_cost.estimators.sql.overlay import Overlay
from kapso_cost.estimators.sql.script import Script
from kapso_cost.estimators.sql.session import Session


@dataclass(frozen=True)
class Holdings:
    built: Project
    stored: frozenset[str]  # the candidate's models that it has a relation for

    def has_table(self, key: str) -> bool:
        return key in self.stored and not self.built.nodes[key].is_view

    def next_runs(self, project: Project, full_refresh: bool) -> frozenset[str]:
        """The incremental models that a run would add to, and not build anew."""
        tables = filter(self.has_table, self.stored)
        return frozenset(key for key in tables if project.nodes[key].appends(full_refresh))


def survey(session: Session, built: Project, candidate: Project, keys: Sequence[str]) -> Holdings:
    """That a model is in `built` does not prove that it was ever run, so the engine is asked."""
    shared = [
        key
        for key in keys
        if key in built.nodes
        and built.nodes[key].relation == candidate.nodes[key].relation
        and not built.nodes[key].is_ephemeral
    ]
    script = Script(Overlay(session))
    names = [script.resolve(built.nodes[key].name(session.traits)) for key in shared]
    exist = session.map(session.describe, names)
    return Holdings(built, frozenset(k for k, exists in zip(shared, exist, strict=True) if exists))
