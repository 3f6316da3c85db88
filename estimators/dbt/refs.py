"""Setting a rehearsal up: the refs' files, their packages, the profile and the warehouse."""

import contextlib
import datetime
import functools
import importlib
import json
import tempfile
import time
import uuid
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from kapso_cost.contract.errors import CannotPriceError, NothingToPriceError
from kapso_cost.estimators.confinement import writable_here
from kapso_cost.estimators.dbt import cache
from kapso_cost.estimators.dbt.adapters import adapter_named
from kapso_cost.estimators.dbt.in_dbt.fingerprints import digest
from kapso_cost.estimators.dbt.login import DbtProfile, environment, find_profiles, profile_name
from kapso_cost.estimators.dbt.options import DbtOptions, listed
from kapso_cost.estimators.dbt.packages import Copy, installed_digest, lacks_packages, lend_packages
from kapso_cost.estimators.dbt.process import DbtProcess, start_dbt
from kapso_cost.estimators.dbt.queries import Queries
from kapso_cost.estimators.dbt.runners import BuiltFrom, Runner
from kapso_cost.estimators.dbt.target import Target
from kapso_cost.estimators.dbt.versions import version_of
from kapso_cost.estimators.sql.overlay.session import Session
from kapso_cost.estimators.sql.planning.rewriting import Rewriter
from kapso_cost.estimators.warehouse import Warehouse
from kapso_cost.worktree import export

_IDLE_SECONDS = 1  # less would have it open the file anew for each slow node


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

    def __init__(self, dbt: DbtOptions, root: Path, others: int = 0) -> None:
        self._dbt, self._root, self._others = dbt, root, others
        self._ours = Copy(root, Path(dbt.project_dir))
        if not self._ours.has_project:
            file = self._ours.project_dir / "dbt_project.yml"
            raise NothingToPriceError(f"the candidate has no {file}; set project_dir")
        self._commit = _find_commit(root, dbt.built_from)
        copies = [Copy(folder, self._ours.project_dir) for folder in export.working_copies(root)]
        self._caller = next((copy for copy in copies if copy.has_project), copies[0])
        self._env = environment(self._caller.project)
        # dbt would look in the project's folder, where the profile is the candidate's.
        self._profiles = find_profiles(self._caller.project, dbt.profiles_dir, self._env)
        self._settings = {
            "exclude": listed(dbt.exclude),
            "invocation_id": str(uuid.uuid4()),
            "started_at": datetime.datetime.now(datetime.timezone.utc),
        }

    def __enter__(self) -> "DbtRefs":
        lack = lacks_packages(self._ours, self._caller)
        if lack and not self._dbt.install_packages:
            raise lack
        with contextlib.ExitStack() as stack:
            self._stack = stack
            scratch = tempfile.TemporaryDirectory(prefix=".kapso-cost-", dir=self._root)
            self._scratch = Path(stack.enter_context(scratch))
            started = start_dbt(self._scratch, self._env, self._adapter, 2 + self._others)
            processes = stack.enter_context(started)
            self._idle = list(processes)
            if not self._dbt.engine:
                _import_clients(self._adapter)  # while dbt starts
            self.built = BuiltFrom(self._runner(self._checked_out), self._cache(), self._env)
            stack.callback(self.built.save)
            self.candidate = self.runner_in(self._root)
            session = BriefSession(self._warehouse())
            stack.callback(session.close)
            for process in processes:
                process.meanwhile = session.rest
            self.queries = Queries(Rewriter(session), self._dbt.query_limit)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def runner_in(self, root: Path) -> Runner:
        runner = self._runner(lambda: Copy(root, self._ours.project_dir))
        runner.earlier_parse = self.built.parse
        return runner

    def _checked_out(self) -> Copy:
        copy = Copy(self._scratch / "built", self._ours.project_dir)
        export.export(self._root, self._commit, copy.root)
        if not copy.has_project:
            raise NothingToPriceError("it has no dbt project")
        return copy

    def _runner(self, checked_out: Callable[[], Copy]) -> Runner:
        """Its process gets a folder of its own, so no ref can alter what another one saves."""
        process = self._idle.pop()
        (own := self._scratch / f"target-{len(self._idle)}").mkdir()
        writable = [own, *self._opened]

        def with_packages() -> Copy:
            copy = checked_out()
            if self._dbt.install_packages and lacks_packages(copy, self._caller):
                self._install(copy, process, writable)
            self._stack.enter_context(lend_packages(self._caller, copy))
            return copy

        return Runner(process, with_packages, writable, self._command, self._settings)

    @functools.cached_property
    def _opened(self) -> list[Path]:
        """The caller's `writable` paths, less any that would open the cache or a ref's files."""
        closed = [cache.folder().resolve(), self._root, export.git_dir(self._root)]
        return [
            path
            for path in (Path(each).resolve() for each in writable_here())
            if not any(path.is_relative_to(each) or each.is_relative_to(path) for each in closed)
            if path != Path(tempfile.gettempdir()).resolve()  # where another ref may be lent
        ]

    def _install(self, copy: Copy, process: DbtProcess, writable: list[Path]) -> None:
        copy.require_packages_inside()
        places = [f"--project-dir={copy.project}", f"--log-path={writable[0]}"]
        try:
            process.invoke(["deps", *places, *self._profile_options], {}, [*writable, copy.root])
        except CannotPriceError as error:  # which is as likely an outage as a wrong name
            raise ConnectionError(f"cannot install the packages: {error.message}") from None

    @functools.cached_property
    def _profile_options(self) -> list[str]:
        dbt = self._dbt
        variables = json.dumps(dict(dbt.vars or {}), default=str, ensure_ascii=False)
        options = [f"--profiles-dir={self._profiles.parent}", f"--vars={variables}"]
        if self._caller.has_project:  # or the candidate could name a profile with more rights
            options.append(f"--profile={profile_name(self._caller.project, self._env)}")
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

    def _cache(self) -> cache.Cache | None:
        if self._dbt.install_packages and lacks_packages(self._ours, self._caller):
            return None
        packages = ("dbt-core", "dbt-adapters", "dbt-common", f"dbt-{self._adapter}")
        own_code = sorted(Path(__file__).parent.rglob("*.py"))
        facts = [
            *(self._commit, self._ours.project_dir, self._caller.project, self._command),
            *(
                self._settings["exclude"],
                self._profiles.read_bytes(),
                installed_digest(self._caller),
            ),
            [self._caller.requested, self._dbt.install_packages],
            {name: value for name, value in self._env.items() if name.startswith("DBT_")},
            [*map(version_of, packages), *(path.read_bytes() for path in own_code)],
        ]
        return cache.Cache(digest(facts))

    def _warehouse(self) -> Warehouse:
        adapter, engine = self.candidate.project.adapter, self._dbt.engine
        if engine is None:
            fields, caller = self.candidate.parsed["target"], self._caller
            target = Target(fields, caller.project, working_copy=caller.root, scratch=self._scratch)
            warehouse = adapter_named(adapter).warehouse(target)
            return replace(warehouse, unit=self._dbt.unit or warehouse.unit)
        if adapter != engine.traits.dialect:
            raise ValueError(
                f"dbt's target is of the type {adapter}, "
                f"which {type(engine).__name__} cannot price; change the target or the engine"
            )
        return engine


def _import_clients(adapter: str) -> None:
    """Import what a warehouse for this adapter will need, which takes seconds."""
    with contextlib.suppress(ImportError, NotImplementedError):  # which is reported later
        importlib.import_module(adapter_named(adapter).client)
        importlib.import_module(f"sqlglot.dialects.{adapter}")


def _find_commit(root: Path, ref: str) -> str:
    for name in (ref, f"origin/{ref}"):
        if commit := export.resolve(root, f"{name}^{{commit}}"):
            return commit
    raise ValueError(
        f"built_from is {ref!r}, but neither that nor origin/{ref} names a commit; "
        "fetch it, or name the ref that built the warehouse"
    )
