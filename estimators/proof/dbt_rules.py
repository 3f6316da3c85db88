"""What building dbt on one target cannot show. What is not understood must not change."""

import collections
import functools
import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path, PurePath
from typing import Any

import yaml

from kapso_cost.contract.proof import ItemProof, Status
from kapso_cost.estimators.proof.items import named_by
from kapso_cost.estimators.proof.jinja import Macros, Varying, texts_in

Record = Mapping[str, Any]

_ONLY_DESCRIBES = {"docs", "meta", "persist_docs", "description", "group", "access"}
# The configs whose effect shows in the statements that a node sends.
_BUILT = {
    *("materialized", "unique_key", "incremental_strategy", "incremental_predicates", "predicates"),
    *(
        "merge_update_columns",
        "merge_exclude_columns",
        "event_time",
        "lookback",
    ),
    *("batch_size", "begin", "indexes", "partition_by", "partitions", "cluster_by", "unlogged"),
    *("transient", "sql_header", "pre-hook", "post-hook", "pre_hook", "post_hook", "contract"),
    *("column_types", "quote_columns", "delimiter", "strategy", "check_cols", "updated_at"),
    *("on_configuration_change", "concurrent_batches"),
}
# The keys of dbt_project.yml whose effect shows in the nodes, or that have none on a build.
_SHOWN_IN_NODES = {
    *("models", "seeds", "snapshots", "sources", "tests", "data_tests", "unit_tests", "vars"),
    *("on-run-start", "on-run-end", "version", "clean-targets", "require-dbt-version"),
}
_SETS_DBT_UP = (
    *("profiles.yml", "packages.yml", "dependencies.yml", "package-lock.yml", "selectors.yml"),
    *("catalogs.yml", "vars.yml", ".env", ".dbtignore"),
)
_DATA_FILE = re.compile(r"(?i)[\w*?-][\w*?.-]{0,255}\.(?:[ct]sv|\w*json\w*|parquet|xlsx|txt|gz)\b")
_TESTS = ("test", "unit_test")


class Written:
    """One ref's project as it is written, from `in_dbt/templates.py`. Paths are from `root`."""

    def __init__(self, root: Path, found: Record) -> None:
        def relative(record: Record) -> Record:
            return {**record, "path": os.path.relpath(record["path"], root)}

        self.macro_files = functools.cache(self._macro_files)
        self.root, self.target = root, found["target"]
        self.nodes = {key: relative(node) for key, node in found["nodes"].items()}
        self.folders = [PurePath(os.path.relpath(folder, root)) for folder in found["folders"]]
        macros = [*map(relative, found["macros"])]
        self.macros = Macros(macros, found["built_in"], found["packages"], found["variables"])

    def varying(self, key: str) -> Varying:
        node = self.nodes[key]
        found = self.macros.varying(node["code"], node["is_own"])
        for text in dict.fromkeys(texts_in([node["written_config"], node["config"]])):
            found |= self.macros.varying(text, node["is_own"])
        return found

    def _macro_files(self, key: str) -> set[str]:
        """The files of the macros that a node may call, and of the ephemeral models in it."""
        inlined = (
            each
            for each in self.nodes[key]["parents"]
            if not self.nodes.get(each, {}).get("relation")
        )
        files = {
            macro["path"]
            for name in self.macros.reached(self._jinja(key))
            for macro in self.macros.by_name.get(name, ())
        }
        for parent in (each for each in inlined if each in self.nodes):
            files |= {self.nodes[parent]["path"], *self.macro_files(parent)}
        return files

    def _jinja(self, key: str) -> str:
        return " ".join(re.findall(r"\{[{%].*?[%}]\}", self._text(key)))

    def source(self, key: str) -> str:
        """All that a node is made from, apart from its name and from what it reads."""
        return repr([self._text(key), self.macros.closure(self._jinja(key))])

    def _text(self, key: str) -> str:
        node = self.nodes[key]
        config = {k: v for k, v in node["config"].items() if k not in {*_ONLY_DESCRIBES, "alias"}}
        code = (
            node["code"].partition("{{ config(")[0]
            if "_test_kwargs" in node["code"]
            else node["code"]
        )
        return json.dumps([code.split(), config, node["checks"]], sort_keys=True)


def doubt_about(
    key: str, old_key: str, base: Written, head: Written, is_built: bool, changed: Sequence[str]
) -> str:
    """Why a node may do otherwise on another target, or in a way that no table shows."""
    old, new = base.nodes.get(old_key, {}), head.nodes.get(key, {})
    is_edited = not (old and new) or base.source(old_key) != head.source(key)
    is_edited = is_edited or (new["kind"] == "seed" and new["path"] in changed)
    config = (new or old)["config"]
    is_inlined = config.get("materialized") == "ephemeral" and config["enabled"]
    if is_edited and not (is_built or is_inlined):
        return "it has changed, and is not selected, or is disabled on this target"
    has_new_config = any(old.get(each) != new.get(each) for each in ("config", "written_config"))
    return (
        _doubt_about_edit(key, old_key, base, head) if new and (is_edited or has_new_config) else ""
    )


def _doubt_about_edit(key: str, old_key: str, base: Written, head: Written) -> str:
    now = head.varying(key)
    was = base.varying(old_key) if old_key in base.nodes else Varying(inputs=now.inputs)
    if doubt := _unlike(was, now, base):
        return doubt
    if old_key not in base.nodes:
        return ""
    before, after = base.nodes[old_key]["config"], head.nodes[key]["config"]
    if before.get("contract", {}).get("enforced") and not after.get("contract", {}).get("enforced"):
        return "its contract is no longer enforced"
    is_new_kind = before.get("materialized") != after.get("materialized")
    built = _BUILT | ({"on_schema_change"} if is_new_kind else set())
    for name in sorted({*before, *after} - built - _ONLY_DESCRIBES):
        if before.get(name) != after.get(name):
            return f"its {name} has changed, and building on one target cannot show what that does"
    return ""


def _unlike(was: Varying, now: Varying, base: Written) -> str:
    changed = [
        part for part in (*now.parts, *was.parts) if part not in was.parts or part not in now.parts
    ]
    for _, cause in changed or (now.parts if was.parts != now.parts else ()):
        return f"Jinja that rests on {cause} has changed, and that is not the same on every target"
    lost = collections.Counter(was.inputs) - collections.Counter(now.inputs)
    for name in sorted({*lost, *now.inputs} - ({*was.inputs} - {*lost})):
        is_new = name.startswith("var(") and not any(
            re.search(rf"\b{re.escape(name[5:-2])}\b", each["code"])
            for each in (*base.nodes.values(), *base.macros.macros)
        )
        if not is_new:
            verb = "loses a use of" if name in lost else "now uses"
            return f"it {verb} {name}, which another run may give another value"
    return ""


def tests(
    base: Written, head: Written, renamed: Mapping[str, str]
) -> Iterator[tuple[str, ItemProof]]:
    """A test checks what it did, or it is deleted. `renamed` has new keys by old ones."""

    def checks(project: Written, key: str) -> tuple[object, ...]:
        return project.source(key), *sorted(
            renamed.get(p, p) for p in project.nodes[key]["parents"]
        )

    old, new = (
        {key: checks(p, key) for key, n in p.nodes.items() if n["kind"] in _TESTS}
        for p in (base, head)
    )
    kept, known = set(new.values()), set(old.values())
    for key, check in old.items():
        is_orphan = any(renamed.get(p, p) not in head.nodes for p in base.nodes[key]["parents"])
        if check not in kept and not is_orphan:
            found = (
                ("unverifiable", "the test has changed")
                if key in new
                else ("differs", "the test is deleted")
            )
            yield verdict(base.nodes[key], *found)  # type: ignore[arg-type]
    for key in (key for key, check in new.items() if check not in known and key not in old):
        yield verdict(head.nodes[key], "new", "")


def overrides(base: Written, head: Written) -> Iterator[tuple[str, ItemProof]]:
    for name in sorted({*base.macros.overrides(), *head.macros.overrides()}):
        macros = [each.macros.by_name.get(name, []) for each in (head, base)]
        doubt = _unlike(base.macros.varying_of(name), head.macros.varying_of(name), base)
        if name.startswith("generate_") and base.macros.closure(name) != head.macros.closure(name):
            doubt = f"{name} has changed, and it may give other names on another target"
        if doubt:
            path = next(filter(None, macros))[0]["path"]
            yield verdict({"name": path, "path": path}, "unverifiable", doubt)


def files(base: Written, head: Written, changed: Sequence[str]) -> Iterator[tuple[str, ItemProof]]:
    """The changed files that may alter a build in a way that no node shows."""
    records = [each for p in (base, head) for each in (*p.nodes.values(), *p.macros.macros)]
    known = {each["path"] for each in records}
    strings = _DATA_FILE.findall(
        " ".join(texts_in([[each.get("code"), each.get("config")] for each in records]))
    )
    for path in changed:
        file, doubt = PurePath(path), ""
        if file.name in _SETS_DBT_UP:
            doubt = "it sets dbt up, and a proof builds with the caller's own"
        elif file.suffix in (".yml", ".yaml"):
            doubt = _doubt_about_settings(path, base, head)
        elif path in known:
            continue
        elif named_by(strings, [path]) or (
            _DATA_FILE.fullmatch(file.name) and _is_named(file, head)
        ):
            doubt = "a model may read it, and would get the caller's copy"
        elif file.suffix in (".sql", ".py", ".csv") and set(head.folders) & set(file.parents):
            doubt = "dbt makes no node of it on this target"
        if doubt:
            yield verdict({"name": path, "path": path}, "unverifiable", doubt)


def _is_named(file: PurePath, project: Written) -> bool:
    """Whether a source may name a data file, perhaps by a pattern such as `data/{name}.csv`."""
    sources = (node for node in project.nodes.values() if node["kind"] == "source")
    return any(file.suffix in _read(project.root / node["path"]) for node in sources)


def _doubt_about_settings(path: str, base: Written, head: Written) -> str:
    file = PurePath(path)
    if file.name != "dbt_project.yml" and not set(head.folders) & set(file.parents):
        return ""
    try:
        old, new = (yaml.safe_load(_read(each.root / path)) or {} for each in (base, head))
    except yaml.YAMLError:
        return "it is not valid YAML"
    for key in sorted({*old, *new} - _SHOWN_IN_NODES) if file.name == "dbt_project.yml" else ():
        if old.get(key) != new.get(key):
            return f"{key} has changed, and building cannot show what that does"
    before, after = (
        dict(_varying_values(d, each.macros, ())) for d, each in ((old, base), (new, head))
    )
    for place in sorted(before.keys() | after.keys()):
        if before.get(place) != after.get(place):
            return f"{'.'.join(place)} has changed, and is not the same on every target"
    return ""


def _varying_values(
    value: Any, macros: Macros, place: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Any]]:
    if isinstance(value, str) and macros.varying(value).parts:
        yield place, value
    elif isinstance(value, dict):
        for key in value.keys() - {"description"}:
            yield from _varying_values(value[key], macros, (*place, str(key)))
    elif isinstance(value, list):
        for number, each in enumerate(value):
            name = each.get("name", number) if isinstance(each, dict) else number
            yield from _varying_values(each, macros, (*place, str(name)))


def verdict(node: Record, status: Status, reason: str) -> tuple[str, ItemProof]:
    return node["path"], ItemProof(name=node["name"], status=status, reason=reason)


def _read(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""
