"""Work that dbt can be spared in a rehearsal. None of it changes a statement."""

import collections
import re
from typing import Any

# A query's comments and first words, where those are all that decides where its CTEs go.
_HEAD = re.compile(
    r"(?is)(?:\s|--[^\n]*\n|/\*(?:[^*]|\*(?!/))*\*/)*"
    r"(?:with\s+(?:recursive\s+)?(?!recursive\b)\w+|select\b(?!.*\bwith\b))"
)


def before_import() -> None:
    """These take half of the time that dbt needs to load a small project."""
    from dbt_common.behavior_flags import BehaviorFlagRendered
    from mashumaro.jsonschema import schema

    # It compiles a class for each default in a JSON schema. Validation reads no default.
    schema._default = lambda *_: None
    # It looks through every module, to name one in a log that is switched off.
    BehaviorFlagRendered._default_source = staticmethod(lambda: "dbt")


def after_import() -> None:
    from dbt.contracts.graph import manifest, nodes

    nodes.ParsedNode.write_node = lambda *_, **__: None  # nobody reads the files under target/
    _drop_debug_events()
    _compile_each_template_once()
    _parse_only_the_head_for_ctes()
    _look_each_macro_up_once()
    if graph := getattr(manifest, "FlatGraphMapping", None):
        # Since 1.12, each loop over `graph.nodes` would serialize every node again.
        _keep_results(graph, "__getitem__", "inner_dict")


def _keep_results(owner: type, name: str, source: str) -> None:
    """Have a method remember its results, while the object's attribute `source` stays the same."""
    method = getattr(owner, name)

    def remembering(self: Any, *arguments: str) -> Any:
        results = vars(self).setdefault("_results", {})
        if (key := (name, id(getattr(self, source)), arguments)) not in results:
            results[key] = method(self, *arguments)
        return results[key]

    setattr(owner, name, remembering)


def _drop_debug_events() -> None:
    """Only a warning has an effect, as the project may turn it into an error."""
    from dbt_common.events.event_manager import EventManager

    fire = EventManager.fire_event

    def fire_event(manager: Any, event: Any, level: Any = None, *args: Any, **kwargs: Any) -> None:
        if (level or event.level_tag()) != "debug":
            fire(manager, event, level, *args, **kwargs)

    EventManager.fire_event = fire_event


def _compile_each_template_once() -> None:
    """dbt would do so for each test that uses it, and for each reader of an ephemeral model."""
    from dbt_common.clients.jinja import MacroFuzzEnvironment

    compile_, codes = MacroFuzzEnvironment.compile, dict[object, Any]()

    def compile_once(jinja: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        if args or kwargs or not isinstance(source, str):
            return compile_(jinja, source, *args, **kwargs)
        if (key := (type(jinja), source)) not in codes:
            codes[key] = compile_(jinja, source)
        return codes[key]

    MacroFuzzEnvironment.compile = compile_once


def _look_each_macro_up_once() -> None:
    """For each call, dbt would search a chain of packages, and then load the macro anew."""
    from dbt.context.macros import MacroNamespace
    from dbt_common.clients.jinja import BaseMacroGenerator

    _keep_results(BaseMacroGenerator, "get_macro", "context")
    if issubclass(MacroNamespace, collections.ChainMap):  # an older one is built ahead
        for name in ("__contains__", "__getitem__", "get_from_package"):
            _keep_results(MacroNamespace, name, "ctx")


def _parse_only_the_head_for_ctes() -> None:
    """sqlparse takes seconds for a long query. After a semicolon, dbt would drop the rest."""
    from dbt import compilation

    inject = compilation.inject_ctes_into_sql

    def inject_at_the_head(sql: str, ctes: list[Any]) -> Any:
        head = None if ";" in sql else _HEAD.match(sql)
        return inject(head[0], ctes) + sql[head.end() :] if head else inject(sql, ctes)

    compilation.inject_ctes_into_sql = inject_at_the_head
