"""The refs of a project that dbt can run, and the recordings that spare it from running them."""

import dataclasses
import functools
import hashlib
import os
import shutil
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.dbt.cache import Cache
from kapso_cost.estimators.dbt.in_dbt.fingerprints import digest
from kapso_cost.estimators.dbt.node_run import NodeRun
from kapso_cost.estimators.dbt.process import DbtProcess, short
from kapso_cost.estimators.dbt.project import Project

_PARSE = "partial_parse.msgpack"
_MOST_RECORDINGS = 3  # of one node: its statements can differ with the answers that it gets


@dataclasses.dataclass
class Runner:
    """One ref's project in a process of its own, which parses it when it is first needed."""

    process: DbtProcess
    folder: Callable[[], Path]  # which may have to be checked out first
    scratch: Path
    command: Sequence[str]
    settings: Mapping[str, object]
    earlier_parse: Path | None = None  # for dbt to start from

    @functools.cached_property
    def parsed(self) -> dict[str, Any]:
        self.scratch.mkdir(exist_ok=True)
        if self.earlier_parse and self.earlier_parse.exists():
            shutil.copy(self.earlier_parse, self.scratch / _PARSE)
        # All that dbt writes goes to `scratch`, wherever the project would send it.
        places = {
            "project-dir": self.folder(),
            "target-path": self.scratch,
            "log-path": self.scratch,
        }
        command, *options = self.command
        options += [f"--{name}={path}" for name, path in places.items()]
        parsed: dict[str, Any] = self.process.invoke(command, options, self.settings)
        return parsed

    @functools.cached_property
    def project(self) -> Project:
        return Project.from_json({k: v for k, v in self.parsed.items() if k != "target"})

    def rehearse(self, key: str, run: NodeRun) -> dict[str, Any]:
        """Have dbt run a node. Returns a recording of it."""
        exchanges = []

        def answer(question: list[Any]) -> tuple[bool, object]:
            reply = run.answer(question)
            exchanges.append([question, _digest(reply)])
            return reply

        outcome = self.process.run(key, answer) if key in self.project.nodes else {}
        _finish(run, outcome)
        return {"exchanges": exchanges, **outcome}


class BuiltFrom:
    """The ref that built the warehouse. It runs each node that a candidate has left as it was."""

    def __init__(self, runner: Runner, cache: Cache | None) -> None:
        self.parse = runner.scratch.with_suffix(".msgpack")
        self.problem = ""
        self._runner, self._cache = runner, cache
        self._recordings: dict[str, list[dict[str, Any]]] = {}
        self._is_saved = True
        kept = cache.read(self.parse) if cache else None
        project = Project.from_json(kept["project"]) if kept else None
        if (
            kept
            and project
            and all(digest(os.environ.get(n)) == d for n, d in project.variables.items())
        ):
            self.project, self._recordings, runner.earlier_parse = (
                project,
                kept["recordings"],
                self.parse,
            )
            return
        self.parse.unlink(missing_ok=True)
        try:
            self.project, self._is_saved = runner.project, False
            shutil.copy(runner.scratch / _PARSE, self.parse)
        except CannotPriceError as error:  # the candidate may be what mends it
            self.project, self.problem = Project(), error.message

    def rehearse(self, key: str, new_run: Callable[[], NodeRun]) -> NodeRun:
        """A recording will do if each of its questions still gets the same answer."""
        for recording in self._recordings.get(key, ()):
            run = new_run()
            if all(_digest(run.answer(asked)) == was for asked, was in recording["exchanges"]):
                _finish(run, recording)
                return run
            run.undo()
        recording = self._runner.rehearse(key, run := new_run())
        if not self.project.nodes[key].is_volatile and not run.problem:
            self._recordings[key] = [recording, *self._recordings.get(key, ())][:_MOST_RECORDINGS]
            self._is_saved = False
        return run

    def save(self) -> None:
        if self._cache and not self._is_saved:
            facts = {"project": dataclasses.asdict(self.project), "recordings": self._recordings}
            self._cache.write(facts, self.parse)


def _finish(run: NodeRun, outcome: Mapping[str, Any]) -> None:
    run.code = outcome["code"]
    run.problem = run.problem or short(outcome["error"])


def _digest(reply: object) -> str:
    return hashlib.sha256(repr(reply).encode()).hexdigest()[:32]
