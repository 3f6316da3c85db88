"""What `dbt run` would cost at a ref, on a warehouse that another ref built."""

import contextlib
import json
import os
import tempfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field, replace
from pathlib import Path

from kapso_cost.contract.estimate import CostEstimate
from kapso_cost.estimators.base import ReadyMade, require_extra
from kapso_cost.estimators.dbt.compiler import Compiler, NodeError, start_compiler
from kapso_cost.estimators.dbt.login import find_profiles
from kapso_cost.estimators.dbt.packages import Checkout, lend_packages, require_same_packages
from kapso_cost.estimators.dbt.project import Project
from kapso_cost.estimators.dbt.run import Run
from kapso_cost.estimators.dbt.warehouse import survey
from kapso_cost.estimators.sql.overlay import Overlay
from kapso_cost.estimators.sql.pricing import estimate_of, price_items, require_prices
from kapso_cost.estimators.sql.rewriting import Rewriter
from kapso_cost.estimators.sql.session import Session
from kapso_cost.estimators.warehouse import Warehouse
from kapso_cost.worktree import export


@dataclass(frozen=True)
class Dbt(ReadyMade):
    """What `dbt run` would cost, model by model, as `engine` prices it. No SQL is run.

    The warehouse is taken to hold the relations of the ref `built_from`. `project_dir` is from the
    repository's root. The profile and the installed packages are the caller's.
    """

    engine: Warehouse
    _: KW_ONLY
    project_dir: str | os.PathLike[str] = "."
    profiles_dir: str | os.PathLike[str] | None = None
    target: str | None = None
    select: str | Sequence[str] | None = None
    vars: Mapping[str, object] | None = field(default=None, repr=False)
    full_refresh: bool = False
    built_from: str = "main"

    def __post_init__(self) -> None:
        if not isinstance(self.engine, Warehouse):
            raise TypeError(
                "engine must be a BigQuery(...), Snowflake(...), PostgreSQL(...) or DuckDB(...), "
                f"not a {type(self.engine).__name__}"
            )
        if Path(self.project_dir).is_absolute() or ".." in Path(self.project_dir).parts:
            raise ValueError(
                f"project_dir must lead down from the repository's root, not {self.project_dir!r}"
            )
        if not isinstance(self.vars, Mapping | None):
            raise TypeError(f"vars must be a dict, not a {type(self.vars).__name__}")

    def _estimate(self, root: Path) -> CostEstimate:
        require_extra("dbt", "dbt.cli")
        with (
            self._projects(root.resolve()) as (dbt, ours, theirs),
            contextlib.closing(Session(self.engine)) as session,
        ):
            run = self._compile(session, dbt, ours, theirs)
            rewriter = Rewriter(session)
            items = price_items(rewriter, run.items(), counts_writing=True)
        require_prices(items, "models", "To price the rest, `select` them.")
        priced = estimate_of(rewriter, items)
        metadata = priced.metadata | {"dbt_version": run.project.dbt_version}
        return CostEstimate(priced.amount, priced.unit, f"dbt run, by {priced.basis}", metadata)

    @contextlib.contextmanager
    def _projects(self, root: Path) -> Iterator[tuple[Compiler, Checkout, Checkout]]:
        """dbt, the candidate's project, and the one that built the warehouse."""
        ours = Checkout(root, Path(self.project_dir))
        if not ours.has_project:
            raise ValueError(
                f"the candidate has no {ours.project_dir / 'dbt_project.yml'}; set project_dir"
            )
        commit = _find_commit(root, self.built_from)
        copies = [Checkout(folder, ours.project_dir) for folder in export.working_copies(root)]
        caller = next((copy for copy in copies if copy.has_project), copies[0])
        require_same_packages(ours, caller)
        options = self._options(caller)
        with tempfile.TemporaryDirectory(prefix=".kapso-cost-", dir=root) as scratch:
            theirs = Checkout(Path(scratch, "built"), ours.project_dir)
            export.export(root, commit, ours.folders, theirs.root)
            export.export(root, commit, set(theirs.folders) - set(ours.folders), theirs.root)
            with (
                lend_packages(caller, ours),
                lend_packages(caller, theirs),
                start_compiler(Path(scratch), options) as compiler,
            ):
                yield compiler, ours, theirs

    def _options(self, caller: Checkout) -> list[str]:
        # dbt would look in the project's folder, where the profile is the candidate's.
        profiles = find_profiles(caller.project, self.profiles_dir)
        return [
            f"--profiles-dir={profiles.parent}",
            f"--vars={json.dumps(dict(self.vars or {}), default=str, ensure_ascii=False)}",
            *([f"--target={self.target}"] if self.target else []),
        ]

    def _compile(self, session: Session, dbt: Compiler, ours: Checkout, theirs: Checkout) -> Run:
        project = dbt.parse(ours.project)
        if project.adapter != session.traits.dialect:
            raise ValueError(
                f"dbt's target is of the type {project.adapter}, "
                f"which {type(self.engine).__name__} cannot price; change the target or the engine"
            )
        selected = self._selected(dbt, ours, project)
        models = project.lineage(selected)
        with self._blaming_built_from():
            built = dbt.parse(theirs.project) if theirs.has_project else Project()
        warehouse = survey(session, built, project, models)
        next_runs = warehouse.next_runs(project, self.full_refresh)
        wanted = [*models, *project.hooks("on-run-start"), *project.hooks("on-run-end")]
        try:
            code = dbt.compile(ours.project, wanted, next_runs, self.full_refresh)
        except NodeError as error:
            raise ValueError(f"{project.label(error.key)} cannot be priced: {error}") from None
        with self._blaming_built_from():
            built = self._what_compiles(dbt, theirs, built, built.lineage(models), next_runs)
        warehouse = replace(warehouse, built=built)
        project = replace(project, code=code)
        return Run(project, selected, warehouse, next_runs, bool(self.vars), Overlay(session))

    def _selected(self, dbt: Compiler, ours: Checkout, project: Project) -> frozenset[str]:
        select = [self.select] if isinstance(self.select, str) else list(self.select or ())
        selected = dbt.select(ours.project, select).intersection(project.nodes)
        if not selected:
            raise ValueError(f"no model matches select={self.select!r}")
        if python := [key for key in selected if project.nodes[key].language != "sql"]:
            raise ValueError(
                f"{project.label(min(python))} cannot be priced: a Python model has no plan; "
                "`select` the others"
            )
        return selected

    def _what_compiles(
        self,
        dbt: Compiler,
        at: Checkout,
        built: Project,
        keys: list[str],
        next_runs: Collection[str],
    ) -> Project:
        """A model that does not is taken to have changed: the candidate may be what mends it."""
        while keys:
            try:
                code = dbt.compile(at.project, keys, next_runs, self.full_refresh)
                return replace(built, code=code)
            except NodeError as error:
                keys.remove(error.key)
        return built

    @contextlib.contextmanager
    def _blaming_built_from(self) -> Iterator[None]:
        try:
            yield
        except ValueError as error:
            raise ValueError(f"at built_from={self.built_from!r}, {error}") from None


def _find_commit(root: Path, ref: str) -> str:
    for name in (ref, f"origin/{ref}"):
        if commit := export.resolve(root, f"{name}^{{commit}}"):
            return commit
    raise ValueError(
        f"built_from is {ref!r}, but neither that nor origin/{ref} names a commit; "
        "fetch it, or name the ref that built the warehouse"
    )
