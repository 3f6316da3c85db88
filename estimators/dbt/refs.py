"""Setting a rehearsal up: the refs' files, their packages, the profile and the warehouse."""

import contextlib
import datetime
import functools
import importlib.metadata
import json
import os
import re
import tempfile
import time
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso_cost.contract.errors import CannotPriceError, NothingToPriceError
from kapso_cost.estimators.dbt.cache import Cache
from kapso_cost.estimators.dbt.in_dbt.fingerprints import digest
from kapso_cost.estimators.dbt.login import DbtProfile, find_profiles, profile_name
from kapso_cost.estimators.dbt.packages import Copy, installed_digest, lacks_packages, lend_packages
from kapso_cost.estimators.dbt.process import DbtProcess, start_dbt
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.dbt.runners import BuiltFrom, Runner
from kapso_cost.estimators.dbt.target import Target, import_clients
from kapso_cost.estimators.sql.rewriting import Rewriter
from kapso_cost.estimators.sql.session import Session
from kapso_cost.estimators.warehouse import Warehouse
from kapso_cost.worktree import export

if TYPE_CHECKING:
    from kapso_cost.estimators.dbt.estimator import Dbt

_IDLE_SECONDS = 0.1


class BriefSession(Session):
    """Where a connection locks others out, it is given up while only dbt is at work."""

    _used = 0.0

    def connect(self) -> Any:
        self._used = time.monotonic()
        return super().connect()

    def rest(self) -> None:
        is_idle = time.monotonic() - self._used > _IDLE_SECONDS
        if self.traits.is_exclusive and is_idle and not self.has_scratch_tables:
            self.close()


class DbtRefs:
    """The candidate at `root`, `built_from`, and up to `others` more refs. Use it in a `with`."""

    def __init__(self, dbt: "Dbt", root: Path, others: int = 0) -> None:
        self._dbt, self._root, self._others = dbt, root, others
        self._ours = Copy(root, Path(dbt.project_dir))
        if not self._ours.has_project:
            file = self._ours.project_dir / "dbt_project.yml"
            raise NothingToPriceError(f"the candidate has no {file}; set project_dir")
        self._commit = _find_commit(root, dbt.built_from)
        copies = [Copy(folder, self._ours.project_dir) for folder in export.working_copies(root)]
        self._caller = next((copy for copy in copies if copy.has_project), copies[0])
        # dbt would look in the project's folder, where the profile is the candidate's.
        self._profiles = find_profiles(self._caller.project, dbt.profiles_dir)
        self._settings = {
            "exclude": listed(dbt.exclude),
            "invocation_id": str(uuid.uuid4()),
            "started_at": datetime.datetime.now(datetime.timezone.utc),
        }

    def __enter__(self) -> "DbtRefs":
        lack = lacks_packages(self._ours, self._caller)
        if lack and not self._dbt.install_packages:
            is_missing = lack.endswith("missing")
            remedy = "run `dbt deps`" if is_missing else "run `dbt deps` with its packages.yml"
            problem = f"{lack}; {remedy} in {self._caller.project}, or set install_packages=True"
            raise (ValueError if is_missing else CannotPriceError)(problem)
        with contextlib.ExitStack() as stack:
            self._stack = stack
            scratch = tempfile.TemporaryDirectory(prefix=".kapso-cost-", dir=self._root)
            self._scratch = Path(stack.enter_context(scratch))
            started = start_dbt(self._scratch, self._adapter, 2 + self._others)
            self._processes = list(stack.enter_context(started))
            self._idle = list(self._processes)
            if not self._dbt.engine:
                import_clients(self._adapter)  # while dbt starts
            self.built = BuiltFrom(self._runner_of(self._commit), self._cache())
            stack.callback(self.built.save)
            self.candidate = self.runner_in(self._root)
            session = BriefSession(self._warehouse())
            stack.callback(session.close)
            for process in self._processes:
                process.meanwhile = session.rest
            self.queries = Queries(Rewriter(session), self._dbt.query_limit)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def runner_in(self, root: Path) -> Runner:
        """It starts from the parse of `built_from`, unless dbt could then miss a change."""
        copy = Copy(root, self._ours.project_dir)
        runner = self._runner(lambda _: copy)
        changed = export.changed_files(root, self._commit, copy.folders)
        if not lacks_packages(copy, self._caller) and not any(map(_may_hold_macros, changed)):
            runner.earlier_parse = self.built.parse
        return runner

    def _runner_of(self, commit: str) -> Runner:
        def checked_out(folder: Path) -> Copy:
            copy, first = Copy(folder, self._ours.project_dir), self._ours.folders
            export.export(self._root, commit, first, folder)
            if not copy.has_project:
                raise NothingToPriceError("it has no dbt project")
            export.export(self._root, commit, set(copy.folders) - set(first), folder)
            return copy

        return self._runner(checked_out)

    def _runner(self, copy_in: Callable[[Path], Copy]) -> Runner:
        process = self._idle.pop()
        scratch = self._scratch / f"target-{self._processes.index(process)}"

        def folder() -> Path:
            copy = copy_in(scratch.with_name(f"files-{scratch.name}"))
            if self._dbt.install_packages and lacks_packages(copy, self._caller):
                self._install(copy, process, scratch)
            self._stack.enter_context(lend_packages(self._caller, copy))
            return copy.project

        return Runner(process, folder, scratch, self._command, self._settings)

    def _install(self, copy: Copy, process: DbtProcess, scratch: Path) -> None:
        copy.require_packages_inside()
        options = [f"--project-dir={copy.project}", f"--log-path={scratch}", *self._profile_options]
        try:
            process.invoke("deps", options, {})
        except CannotPriceError as error:  # which is as likely an outage as a wrong name
            raise ConnectionError(f"cannot install the packages: {error.message}") from None

    @functools.cached_property
    def _profile_options(self) -> list[str]:
        dbt = self._dbt
        variables = json.dumps(dict(dbt.vars or {}), default=str, ensure_ascii=False)
        options = [f"--profiles-dir={self._profiles.parent}", f"--vars={variables}"]
        if self._caller.has_project:  # or the candidate could name a profile with more rights
            options.append(f"--profile={profile_name(self._caller.project)}")
        return options + [f"--target={dbt.target}"] * bool(dbt.target)

    @property
    def _command(self) -> list[str]:
        select = ["--select", *listed(self._dbt.select)] if self._dbt.select else []
        refresh = ["--full-refresh"] * self._dbt.full_refresh
        return [self._dbt.command, *self._profile_options, *select, *refresh]

    @functools.cached_property
    def _adapter(self) -> str:
        """A guess, so that it is imported only once."""
        with contextlib.suppress(ValueError):
            folder, target = self._profiles.parent, self._dbt.target
            return DbtProfile(self._caller.project, profiles_dir=folder, target=target).type
        return ""

    def _cache(self) -> Cache | None:
        if self._dbt.install_packages and lacks_packages(self._ours, self._caller):
            return None
        packages = ("dbt-core", "dbt-adapters", "dbt-common", f"dbt-{self._adapter}")
        own_code = sorted(Path(__file__).with_name("in_dbt").glob("*.py"))
        facts = [
            *(self._commit, self._ours.project_dir, self._caller.project, self._command),
            *(
                self._settings["exclude"],
                self._profiles.read_bytes(),
                installed_digest(self._caller),
            ),
            [self._caller.requested, self._dbt.install_packages],
            {name: value for name, value in os.environ.items() if name.startswith("DBT_")},
            [*map(_version, packages), *(path.read_bytes() for path in own_code)],
        ]
        return Cache(digest(facts))

    def _warehouse(self) -> Warehouse:
        adapter, engine = self.candidate.project.adapter, self._dbt.engine
        if engine is None:
            target = Target(self.candidate.parsed["target"], self._caller.project)
            return target.warehouse(adapter, self._dbt.unit, self._scratch)
        if adapter != engine.traits.dialect:
            raise ValueError(
                f"dbt's target is of the type {adapter}, "
                f"which {type(engine).__name__} cannot price; change the target or the engine"
            )
        return engine


def listed(selectors: Any) -> list[str]:
    return [selectors] if isinstance(selectors, str) else list(selectors or ())


def _may_hold_macros(file: Path) -> bool:
    """dbt's partial parse overlooks a new override of a macro, and a package's settings."""
    if file.suffix != ".sql":
        return file.name in ("dbt_project.yml", "packages.yml", "dependencies.yml")
    is_gone = not file.is_file() or "macros" in file.parts
    return is_gone or bool(re.search(rb"{%-?\s*(macro|materialization|test)\s", file.read_bytes()))


def _version(package: str) -> str:
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return ""


def _find_commit(root: Path, ref: str) -> str:
    for name in (ref, f"origin/{ref}"):
        if commit := export.resolve(root, f"{name}^{{commit}}"):
            return commit
    raise ValueError(
        f"built_from is {ref!r}, but neither that nor origin/{ref} names a commit; "
        "fetch it, or name the ref that built the warehouse"
    )
