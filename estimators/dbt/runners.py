"""The refs of a project that dbt can run, and the recordings that spare it from running them."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.estimators.dbt.cache import Cache
from kapso_cost.estimators.dbt.in_dbt.fingerprints import digest
from kapso_cost.estimators.dbt.node_run import NodeRun
from kapso_cost.estimators.dbt.packages import Copy
from kapso_cost.estimators.dbt.process import DbtProcess, short
from kapso_cost.estimators.dbt.project import Project
from kapso_cost.runner import progress

_MOST_RECORDINGS = 3  # of one node: its statements can differ with the answers that it gets


@dataclasses.dataclass
class Runner:
    """One ref's project in a process of its own, which parses it when it is first needed."""

    process: DbtProcess
    copy: Callable[[], Copy]  # which may have to be checked out first
    writable: Sequence[
        Path
    ]  # dbt's own files go to the first, wherever the project would send them
    command: Sequence[str]
    settings: Mapping[str, object]
    earlier_parse: bytes = b""  # for dbt to start from
    saves_parse: bool = False

    @property
    def parse_file(self) -> Path:
        return self.writable[0] / "partial_parse.msgpack"

    @functools.cached_property
    def parsed(self) -> dict[str, Any]:
        progress.report("starting dbt and parsing the project")
        if self.earlier_parse:
            self.parse_file.write_bytes(self.earlier_parse)
        copy, own = self.copy(), self.writable[0]
        places = [f"--project-dir={copy.project}", f"--target-path={own}", f"--log-path={own}"]
        settings = {**self.settings, "root": str(copy.root), "saves_parse": self.saves_parse}
        return dict(self.process.invoke([*self.command, *places], settings, self.writable))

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

    def __init__(self, runner: Runner, cache: Cache | None, env: Mapping[str, str]) -> None:
        self.parse, self.problem = b"", ""
        self._runner, self._cache = runner, cache
        self._recordings: dict[str, list[dict[str, Any]]] = {}
        self._is_saved = True
        if cache and (entry := cache.read()):
            facts, parse = entry
            self.project = Project.from_json(facts["project"])
            if all(digest(env.get(name)) == was for name, was in self.project.variables.items()):
                self.parse = runner.earlier_parse = parse
                self._recordings = facts["recordings"]
                return
        try:
            runner.saves_parse = True
            self.project, self._is_saved = runner.project, False
            self.parse = runner.parse_file.read_bytes()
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
