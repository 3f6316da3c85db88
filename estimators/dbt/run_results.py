"""dbt's run_results.json files. A year of them is gigabytes, so each is read only as far as needed.

dbt writes a file's `metadata` first and its `args` last, with the results between them.
"""

import contextlib
import functools
import glob
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from kapso_cost.contract.values import explain

_Model = TypeVar("_Model", bound=BaseModel)
_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]

OLDEST_DBT = (1, 10)
COMMANDS = ("run", "build", "test", "snapshot", "seed")

_SUCCEEDED = ("success", "pass", "warn")
_JOB = ("which", "select", "exclude", "selector", "resource_types", "full_refresh")
_START = re.compile(r'\s*\{\s*"metadata":\s*')
_HEAD, _TAIL = 1024, 16384  # bytes
_DECODER = json.JSONDecoder()


class _Metadata(BaseModel):
    dbt_version: str
    generated_at: AwareDatetime
    invocation_id: str


class _Timing(BaseModel):
    started_at: AwareDatetime | None = None
    completed_at: AwareDatetime | None = None


class _Response(BaseModel):
    slot_ms: _Seconds | None = None


class _Result(BaseModel):
    unique_id: str
    status: Annotated[str, Field(pattern="^[a-z]+([ _-][a-z]+)*$")]  # dbt keeps adding some
    execution_time: _Seconds
    timing: list[_Timing] = Field(default_factory=list)
    adapter_response: _Response | None = None
    compiled_code: str | None = None


class _Results(BaseModel):
    results: list[_Result]


class _Args(BaseModel):
    args: dict[str, Any]


@dataclass(frozen=True)
class Took:
    """One successful run of one node."""

    seconds: float  # its share of the time that the warehouse was busy
    slot_seconds: float
    code: str


@dataclass(frozen=True)
class Invocation:
    """One file. Whatever reads it raises `ValueError`, with its path, if it is damaged."""

    path: str
    size: int
    time: float  # when it ended, in seconds since 1970
    metadata: _Metadata

    @functools.cached_property
    def args(self) -> Mapping[str, Any]:
        with open(self.path, "rb") as file:
            file.seek(max(self.size - _TAIL, 0))
            tail = file.read().decode(errors="replace")
        with contextlib.suppress(ValueError):
            if "which" in (args := json.loads('{"args":' + tail.rpartition('"args":')[2])["args"]):
                return _validated(_Args, {"args": args}, self.path).args
        return _validated(_Args, _whole(self.path), self.path).args

    @property
    def is_real(self) -> bool:
        """Whether it built or tested on all the data, with a dbt whose files we know."""
        version = tuple(map(int, re.findall(r"\d+", self.metadata.dbt_version)[:2]))
        if version < OLDEST_DBT:
            return False
        is_trial = self.args.get("empty") or self.args.get("sample")
        return self.args.get("which") in COMMANDS and not is_trial

    @property
    def job(self) -> str:
        """The same for invocations that were asked to run the same nodes."""
        return repr([self.args.get(name) for name in _JOB])

    def nodes(self) -> dict[str, Took]:
        """Those that succeeded, by their unique ids."""
        results = _validated(_Results, _whole(self.path), self.path).results
        found = {}
        for result, seconds in zip(results, _shares(results), strict=True):
            if result.status in _SUCCEEDED:
                slot_ms = (result.adapter_response and result.adapter_response.slot_ms) or 0
                code = (result.compiled_code or "").replace(self.metadata.invocation_id, "")
                found[result.unique_id] = Took(seconds, slot_ms / 1000, code)
        return found

    def without_secrets(self) -> str:
        """The file with only its times. Compiled SQL, messages and vars can hold a secret."""
        results = _validated(_Results, _whole(self.path), self.path)
        schema = {"dbt_schema_version": "https://schemas.getdbt.com/dbt/run-results/v6.json"}
        kept = {
            "metadata": schema | self.metadata.model_dump(mode="json"),
            **results.model_dump(mode="json", exclude={"results": {"__all__": {"compiled_code"}}}),
            "args": {name: self.args[name] for name in _JOB if name in self.args},
        }
        return json.dumps(kept) + "\n"


def files_in(place: Path) -> list[str]:
    """`place` is a file, a folder or a glob."""
    found = []
    for path in [str(place)] if place.exists() else _glob(place):
        found += [path] * os.path.isfile(path)
        for folder, _, names in os.walk(path):
            found += [f"{folder}/{n}" for n in names if n.endswith(".json") and n[0] != "."]
    return found


def _glob(pattern: Path) -> list[str]:
    """The folders that exist are taken as they are, even with a bracket in their names."""
    start = next(folder for folder in pattern.absolute().parents if folder.is_dir())
    rest = pattern.absolute().relative_to(start)
    return glob.glob(f"{glob.escape(str(start))}/{rest}", recursive=True)


def invocations(paths: Sequence[str]) -> list[Invocation]:
    """Each once, the newest first. Other JSON, such as a manifest, is passed over."""
    found = {each.metadata.invocation_id: each for path in sorted(paths) for each in _opened(path)}
    return sorted(found.values(), key=lambda each: -each.time)


def _opened(path: str) -> Iterator[Invocation]:
    with open(path, "rb", buffering=0) as file:
        head = file.read(_HEAD).decode(errors="replace")
        size = file.seek(0, os.SEEK_END)
        is_closed = os.pread(file.fileno(), 8, max(size - 8, 0)).rstrip().endswith(b"}")
    metadata = None
    if is_closed and (start := _START.match(head)):
        with contextlib.suppress(ValueError):
            metadata = _DECODER.raw_decode(head, start.end())[0]
    if metadata is None and isinstance(whole := _whole(path), dict):
        metadata = whole.get("metadata")
    if isinstance(metadata, dict) and "/run-results/" in str(metadata.get("dbt_schema_version")):
        checked = _validated(_Metadata, metadata, path)
        yield Invocation(path, size, checked.generated_at.timestamp(), checked)


def _whole(path: str) -> object:
    try:
        return json.loads(Path(path).read_bytes())
    except (ValueError, RecursionError) as error:
        raise _damaged(path, f"it is not JSON: {error}") from None


def _validated(model: type[_Model], value: object, path: str) -> _Model:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise _damaged(path, explain(error)) from None


def _damaged(path: str, problem: str) -> ValueError:
    return ValueError(f"{path}, in the history, is damaged: {problem}; fetch it again or delete it")


def _shares(results: Sequence[_Result]) -> list[float]:
    """Each node's seconds, where the nodes that run at one moment share that moment equally."""
    shares = [result.execution_time for result in results]
    events = []
    for at, result in enumerate(results):
        ends = (end for step in result.timing for end in (step.started_at, step.completed_at))
        if moments := list(filter(None, ends)):
            events += [(min(moments), False, at), (max(moments), True, at)]
    events.sort()
    running, clock = 0, 0.0  # the clock runs slower the more nodes share it
    for (moment, is_end, at), (before, _, _) in zip(events, events[:1] + events, strict=False):
        clock += (moment - before).total_seconds() / max(running, 1)
        shares[at] = clock - shares[at] if is_end else clock
        running += -1 if is_end else 1
    return shares
