"""A digest of all that a node's statements depend on, apart from the warehouse's answers.

Two nodes with one fingerprint send the same statements, so dbt need run only one of them. That does
not hold for a volatile node, which looks at the clock, the environment or the whole project.
"""

import functools
import hashlib
import json
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

_VOLATILE = {
    *("graph", "selected_resources", "invocation_args_dict", "context", "env_var", "random"),
    *("datetime", "run_started_at", "py_current_timestring", "invocation_id", "dbt_metadata_envs"),
    "<computed dispatch>",
}
_CALLED_BY_DBT = ("materialization_", "get_incremental_", "snapshot_")
_NO_EFFECT = (
    *("created_at", "checksum", "root_path", "build_path", "compiled_path", "patch_path"),
    *("unrendered_config", "unrendered_config_call_dict", "config_call_dict", "depends_on"),
)


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, default=str, sort_keys=True).encode()).hexdigest()


class Fingerprints:
    def __init__(self, manifest: Any, config: Any) -> None:
        self._manifest = manifest
        internal = {"dbt", f"dbt_{config.credentials.type}"}
        self._macros: dict[str, list[Any]] = {}  # by name, without the adapter's prefix
        dbts_own = set()
        for macro in manifest.macros.values():
            if macro.package_name in internal:
                dbts_own.add(_base(macro.name))
            else:
                self._macros.setdefault(_base(macro.name), []).append(macro)
        overrides = {n for n in self._macros if n in dbts_own or n.startswith(_CALLED_BY_DBT)}
        projects = {
            name: (each.vars.to_dict(), each.dispatch, each.quoting, each.flags)
            for name, each in (config.dependencies or {}).items()
        }
        catalogs = [file.read_text() for file in Path(config.project_root).glob("catalogs.yml")]
        self._variables = [projects, config.vars.to_dict(), config.cli_vars, config.dispatch]
        self._variables += catalogs
        # A var is rendered each time that it is read. dbt calls an override without being asked.
        self._shared, self._is_all_volatile = self._closure(overrides | _words(self._variables))
        self.of = functools.cache(self._of)

    def _of(self, key: str) -> tuple[str, bool]:
        node = self._manifest.expect(key)
        fields = {k: v for k, v in node.to_dict().items() if k not in _NO_EFFECT}
        parents = [self._as_parent(parent) for parent in getattr(node.depends_on, "nodes", ())]
        called = {_base(macro.rpartition(".")[2]) for macro in node.depends_on.macros}
        arguments = re.findall(
            r"\w+", str(fields.get("test_metadata", ""))
        )  # Jinja, with no braces
        macros, is_volatile = self._closure(_words(fields) | called | set(arguments))
        is_volatile |= self._is_all_volatile or any(volatile for _, volatile in parents)
        is_volatile |= fields["config"].get("incremental_strategy") == "microbatch"
        seed = self._seed(node) if node.resource_type == "seed" else ""
        return digest([fields, parents, macros, seed, self._shared, self._variables]), is_volatile

    def _as_parent(self, key: str) -> tuple[object, bool]:
        parent = self._manifest.expect(key)
        if getattr(parent, "is_ephemeral_model", False):
            return self.of(key)
        names = ("relation_name", "database", "schema", "identifier", "quoting", "source_meta")
        known = [getattr(parent, name, None) for name in names]
        is_source = parent.resource_type == "source"
        more = [parent.meta, parent.config.to_dict(), parent.external] if is_source else []
        return [key, *known, *more, parent.config.get("event_time")], False

    def _seed(self, node: Any) -> str:
        """dbt's own checksum leaves out a file of over 1 MiB."""
        path = Path(node.root_path, node.original_file_path)
        return hashlib.sha256(path.read_bytes()).hexdigest()

    def _closure(self, words: Iterable[str]) -> tuple[str, bool]:
        """Of the macros that these words may call, and whether any is volatile."""
        seen, pending = set(words), set(words)
        while pending:
            pending = set().union(*map(self._words_of, pending)) - seen
            seen |= pending
        return digest(sorted(self._digest_of(n) for n in seen if n in self._macros)), bool(
            seen & _VOLATILE
        )

    def _words_of(self, name: str) -> set[str]:
        return {word for macro in self._macros.get(name, ()) for word in _words_in(macro.macro_sql)}

    def _digest_of(self, name: str) -> str:
        return _digest_of(tuple((m.unique_id, m.macro_sql) for m in self._macros[name]))


@functools.cache
def _digest_of(macros: tuple[tuple[str, str], ...]) -> str:
    return digest(sorted(macros))


def _base(name: str) -> str:
    return name.partition("__")[2] or name


def _words(value: object) -> set[str]:
    """Those in the Jinja of each text in a nested value."""
    if isinstance(value, str):
        return set(_words_in(value)) if "{" in value else set()
    if hasattr(value, "to_dict"):
        value = value.to_dict()
    inner = value.values() if isinstance(value, dict) else value
    is_nested = isinstance(value, dict | list | tuple)
    return set().union(*map(_words, inner)) if is_nested else set()  # type: ignore[call-overload]


@functools.cache
def _words_in(text: str) -> frozenset[str]:
    import jinja2

    try:
        tokens = jinja2.Environment().lex(text)
        code = "".join(f" {value}" for _, kind, value in tokens if kind not in ("data", "comment"))
    except jinja2.TemplateSyntaxError:  # as in a description, which is never rendered again
        code = text
    words = set(re.findall(r"\w+", code))
    if re.search(r"""dispatch\s*\(\s*(?!\s|(macro_name\s*=\s*)?(['"])\w+\2\s*[,)])""", code):
        words.add("<computed dispatch>")
    return frozenset(words | set(map(_base, words)))
