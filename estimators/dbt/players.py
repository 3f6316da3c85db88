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
from kapso_cost.estimators.dbt.insides.fingerprints import digest
from kapso_cost.estimators.dbt.process import DbtProcess, short
from kapso_cost.estimators.dbt.project import Project
from kapso_cost.estimators.dbt.stage import Stage

_PARSE = "partial_parse.msgpack"
_MOST_RECORDINGS = 3  # of one node: its statements can differ with the answers that it gets


@dataclasses.dataclass
class Player:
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

    def play(self, key: str, stage: Stage) -> dict[str, Any]:
        """Have dbt run a node. Returns a recording of it."""
        exchanges = []

        def answer(question: list[Any]) -> tuple[bool, object]:
            reply = stage.answer(question)
            exchanges.append([question, _digest(reply)])
            return reply

        outcome = self.process.run(key, answer) if key in self.project.nodes else {}
        _finish(stage, outcome)
        return {"exchanges": exchanges, **outcome}


class BuiltFrom:
    """The ref that built the warehouse. It plays each node that a candidate has left as it was."""

    def __init__(self, player: Player, cache: Cache | None) -> None:
        self.parse = player.scratch.with_suffix(".msgpack")
        self.problem = ""
        self._player, self._cache = player, cache
        self._recordings: dict[str, list[dict[str, Any]]] = {}
        self._is_saved = True
        kept = cache.read(self.parse) if cache else None
        project = Project.from_json(kept["project"]) if kept else None
        if (
            kept
            and project
            and all(digest(os.environ.get(n)) == d for n, d in project.variables.items())
        ):
            self.project, self._recordings, player.earlier_parse = (
                project,
                kept["recordings"],
                self.parse,
            )
            return
        self.parse.unlink(missing_ok=True)
        try:
            self.project, self._is_saved = player.project, False
            shutil.copy(player.scratch / _PARSE, self.parse)
        except CannotPriceError as error:  # the candidate may be what mends it
            self.project, self.problem = Project(), error.message

    def play(self, key: str, new_stage: Callable[[], Stage]) -> Stage:
        """A recording will do if each of its questions still gets the same answer."""
        for recording in self._recordings.get(key, ()):
            stage = new_stage()
            if all(_digest(stage.answer(asked)) == was for asked, was in recording["exchanges"]):
                _finish(stage, recording)
                return stage
            stage.undo()
        recording = self._player.play(key, stage := new_stage())
        if not self.project.nodes[key].is_volatile and not stage.problem:
            self._recordings[key] = [recording, *self._recordings.get(key, ())][:_MOST_RECORDINGS]
            self._is_saved = False
        return stage

    def save(self) -> None:
        if self._cache and not self._is_saved:
            facts = {"project": dataclasses.asdict(self.project), "recordings": self._recordings}
            self._cache.write(facts, self.parse)


def _finish(stage: Stage, outcome: Mapping[str, Any]) -> None:
    stage.code = outcome["code"]
    stage.problem = stage.problem or short(outcome["error"])


def _digest(reply: object) -> str:
    return hashlib.sha256(repr(reply).encode()).hexdigest()[:32]
