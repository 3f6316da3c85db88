"""The parts of a dbt project's Jinja that may render otherwise on another target.

A proof builds on one target. So those parts must be the same at both refs, with all that they use.
A name that is not known to be the same everywhere counts as one that is not.
"""

import functools
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jinja2
from jinja2 import nodes

_SAME_EVERYWHERE = {
    *("ref", "source", "this", "config", "model", "graph", "execute", "adapter", "api", "builtins"),
    *("return", "exceptions", "log", "print", "run_query", "statement", "load_result", "render"),
    *("store_result", "store_raw_result", "fromjson", "tojson", "fromyaml", "toyaml", "local_md5"),
    *("set", "set_strict", "zip", "zip_strict", "range", "dict", "namespace", "cycler", "joiner"),
    *("loop", "caller", "varargs", "kwargs", "dbt", "dbt_version", "project_name", "function"),
    *("sql", "compiled_code", "pre_hooks", "post_hooks", "write", "load_agate_table", "modules"),
    *("results", "schemas", "database_schemas", "_dbt_generic_test_kwargs"),
}
# One run can be given other values for these. They may be written out, but not branched on.
_OF_THE_RUN = {"var", "run_started_at", "invocation_id", "datetime", "schema", "database"}
_CALLED_BY_DBT = ("materialization_", "get_incremental_", "snapshot_")
_BLOCK = re.compile(r"(\{%[-+]?\s*(?:end)?)(?:test|snapshot|materialization)\b([^%]*)")
_CHOOSES = (nodes.CondExpr, nodes.And, nodes.Or, nodes.Compare, nodes.Test)
# The SQL on each side of a value gives it its meaning, up to one of these words.
_STARTS_A_CLAUSE = re.compile(r"(?i)\b(?:select|from|where|group|having|order|union|join)\b")
_ENDS_A_TERM = re.compile(r"(?i)\b(?:and|or|where|from|join|select|on|as|group|order|union)\b")


@dataclass(frozen=True)
class Varying:
    """`parts` has each part that depends on the target, and the name that makes it do so."""

    parts: tuple[tuple[str, str], ...] = ()
    inputs: tuple[str, ...] = ()  # each use of a variable or the like, which it writes out

    def __or__(self, other: "Varying") -> "Varying":
        return Varying(self.parts + other.parts, self.inputs + other.inputs)


@dataclass
class Macros:
    """A project's macros, each with its `name`, `code` and `is_own`, and its variables."""

    macros: Sequence[Mapping[str, Any]]
    built_in: Sequence[str]
    packages: Sequence[str]
    variables: Sequence[Mapping[str, Any]]
    _varying: dict[str, Varying] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.known = {*_SAME_EVERYWHERE, *self.packages, *self.built_in} - {"should_full_refresh"}
        self.by_name: dict[str, list[Mapping[str, Any]]] = {}
        for macro in self.macros:
            self.by_name.setdefault(_base(macro["name"]), []).append(macro)
            self.known.add(macro["name"])
        self.values: dict[str, list[Any]] = {}
        for name, value in _leaves(self.variables):
            self.values.setdefault(name, []).append(value)

    def overrides(self) -> list[str]:
        """The macros that dbt calls without being asked."""
        dbts = set(map(_base, self.built_in))
        return sorted(n for n in self.by_name if n in dbts or n.startswith(_CALLED_BY_DBT))

    def varying(self, text: str, is_own: bool = True) -> Varying:
        if "{" not in text:
            return Varying()
        try:
            return _Template(self, _parsed(text), is_own).varying()
        except jinja2.TemplateSyntaxError:
            return Varying(((repr([text, self.closure(text)]), "Jinja that we cannot read"),))

    def varying_of(self, name: str) -> Varying:
        if name not in self._varying:
            self._varying[name] = found = Varying()  # for a macro that calls itself
            for macro in self.by_name.get(name, ()):
                found |= self.varying(macro["code"], macro["is_own"])
            self._varying[name] = found
        return self._varying[name]

    def reached(self, text: str) -> set[str]:
        """Every word of a text, and of the macros and variables that it may use."""
        seen, pending = set[str](), [text]
        while pending:
            words = set(map(_base, re.findall(r"\w+", pending.pop()))) - seen
            seen |= words
            pending += [each for word in words for each in self._texts_of(word)]
        return seen

    def closure(self, text: str) -> list[str]:
        """The code of every macro that a text may call, and the value of every variable."""
        texts = (each for word in self.reached(text) for each in self._texts_of(word))
        return sorted(" ".join(re.sub(r"(?s)\{#.*?#\}", "", each).split()) for each in texts)

    def _texts_of(self, word: str) -> list[str]:
        codes = [macro["code"] for macro in self.by_name.get(word, ())]
        return [*codes, *map(repr, self.values.get(word, ()))]


class _Template:
    def __init__(self, macros: Macros, tree: nodes.Template, is_own: bool) -> None:
        self._macros, self._tree, self._is_own = macros, tree, is_own
        self._locals = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
        self._locals |= {macro.name for macro in tree.find_all(nodes.Macro)} - macros.known
        self._tainted: dict[str, str] = {}  # each local name that a varying part uses or sets
        self._given: set[str] = set()  # each local name that may hold something of the run

    def varying(self) -> Varying:
        while True:
            known = len(self._tainted), len(self._given)
            for statement in self._tree.find_all((nodes.Assign, nodes.AssignBlock, nodes.For)):
                source = statement.iter if isinstance(statement, nodes.For) else statement
                if any(self._inputs(source)):
                    self._given |= self._local_names(statement.target)  # type: ignore[attr-defined]
            parts = tuple(self._parts(self._tree.body))
            if known == (len(self._tainted), len(self._given)):
                inputs = (name for name in self._inputs(self._tree) if name not in self._locals)
                return Varying(parts, tuple(inputs))

    def _parts(self, body: Iterable[nodes.Node]) -> Iterator[tuple[str, str]]:
        siblings = list(body)
        for at, node in enumerate(siblings):
            if isinstance(node, nodes.Output):
                yield from self._written(node.nodes)
            elif isinstance(node, nodes.If | nodes.For | nodes.Macro | nodes.CallBlock):
                yield from self._block(node, _clause_around(siblings, at))
            elif cause := self._cause(node):
                yield self._part(node, cause, is_whole=isinstance(node, nodes.AssignBlock))

    def _block(
        self, node: nodes.If | nodes.For | nodes.Macro | nodes.CallBlock, clause: str
    ) -> Iterator[tuple[str, str]]:
        heads = list(node.iter_child_nodes(only=("test", "iter", "defaults", "call")))
        heads += [branch.test for branch in getattr(node, "elif_", ())]
        causes = (self._cause(head, is_choice=isinstance(node, nodes.If)) for head in heads)
        if cause := next(filter(None, causes), ""):
            returns = any(name.name == "return" for name in node.find_all(nodes.Name))
            part, _ = self._part(self._tree if returns else node, cause, is_whole=True)
            # A trial takes the other branch of a test on the target's name, and of no other.
            attributes = (each for head in heads for each in _with(head, nodes.Getattr))
            is_tried = cause == "target" and any(each.attr == "name" for each in attributes)
            yield part if is_tried else part + clause, cause
        else:
            yield from self._parts(node.iter_child_nodes(only=("body", "elif_", "else_")))

    def _written(self, output: Sequence[nodes.Expr]) -> Iterator[tuple[str, str]]:
        texts = [_ENDS_A_TERM.split(getattr(each, "data", "")) for each in output]
        for at, node in enumerate(output):
            before, after = [[""], *texts][at][-1], [*texts, [""]][at + 1][0]
            is_quoted = before.endswith("'") and after.startswith("'")
            if cause := self._cause(node) or is_quoted * next(_relations(node), ""):
                part, _ = self._part(node, cause)
                is_call = any(self._macros.varying_of(name).parts for name in self._calls(node))
                yield part if is_call else repr([before.split(), part, after.split()]), cause

    def _part(self, node: nodes.Node, cause: str, is_whole: bool = False) -> tuple[str, str]:
        """A called macro counts by its varying parts or, if it has none, by its whole code."""
        self._tainted |= dict.fromkeys(self._local_names(node) - self._tainted.keys(), cause)
        calls = {name: self._macros.varying_of(name).parts for name in sorted(self._calls(node))}
        whole = [name for name, parts in calls.items() if is_whole or not parts]
        constants = [str(each.value) for each in _with(node, nodes.Const)]
        used = self._macros.closure(
            " ".join([*whole, *self._macros.values.keys() & set(constants)])
        )
        text = " ".join(re.sub(r"\\[nrt]", " ", repr(node)).split())
        return repr([text, calls, used]), cause

    def _cause(self, node: nodes.Node, is_choice: bool = False) -> str:
        """A name in `node` that is not the same on every target. Empty if there is none."""
        adapter = {id(each.node) for each in _with(node, nodes.Getattr) if each.attr == "type"}
        for name in _with(node, nodes.Name):
            if name.name in self._tainted:
                return self._tainted[name.name]
            is_known = name.name in self._locals or name.name in self._macros.known
            if not (is_known or name.name in _OF_THE_RUN or id(name) in adapter):
                return str(name.name)
        for macro in sorted(self._calls(node)):
            for _, cause in self._macros.varying_of(macro).parts:
                return cause
        for variable in _variables(node):
            for _, cause in self._macros.varying(repr(self._macros.values.get(variable))).parts:
                return cause
        for choice in [node] if is_choice else _with(node, _CHOOSES):
            for given in (*self._inputs(choice), *_names_as_text(choice)):
                return given
        return ""

    def _inputs(self, node: nodes.Node) -> Iterator[str]:
        """What `node` takes from the run. An installed package is trusted with those."""
        if not self._is_own:
            return
        yield from (f"var('{name}')" for name in _variables(node))
        for name in _with(node, nodes.Name):
            is_given = name.name in self._given or name.name in _OF_THE_RUN - self._locals
            yield from [name.name] * (is_given and name.name != "var")
        passed = {
            id(a)
            for call in _with(node, nodes.Call)
            for a in (*call.args, *(k.value for k in call.kwargs))
        }
        for each in _with(node, nodes.Getattr):
            yield from [each.attr] * (each.attr in _OF_THE_RUN and id(each) not in passed)
        for macro in sorted(self._calls(node)):
            yield from sorted(set(self._macros.varying_of(macro).inputs))

    def _calls(self, node: nodes.Node) -> set[str]:
        """The macros that `node` may call: by name, through a package, or by `dispatch`."""
        words = {name.name for name in _with(node, nodes.Name)} - self._locals
        for each in _with(node, nodes.Getattr):
            words |= (
                {each.attr} if getattr(each.node, "name", "") in self._macros.packages else set()
            )
        for call in _with(node, nodes.Call):
            if getattr(call.node, "attr", "") == "dispatch":
                words |= {str(each.value) for each in call.find_all(nodes.Const)}
        return set(map(_base, words)) & self._macros.by_name.keys()

    def _local_names(self, node: nodes.Node) -> set[str]:
        return {name.name for name in _with(node, nodes.Name)} & self._locals


def texts_in(value: object) -> Iterator[str]:
    """Each text in a nested value."""
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list):
        for inner in value.values() if isinstance(value, Mapping) else value:
            yield from texts_in(inner)


@functools.cache
def _parsed(text: str) -> nodes.Template:
    """dbt's own blocks are read as macros."""

    def as_macro(block: re.Match[str]) -> str:
        name = (
            ""
            if block[1].endswith("end")
            else " block" + "".join(re.findall(r"\(.*\)", block[2]) or "()")
        )
        return f"{block[1]}macro{name} {'-' * block[2].endswith('-')}"

    environment = jinja2.Environment(extensions=["jinja2.ext.do", "jinja2.ext.loopcontrols"])
    return environment.parse(_BLOCK.sub(as_macro, text))


def _with(node: nodes.Node, kind: Any) -> list[Any]:
    """The nodes of a kind in a tree, its root included."""
    return [*[node] * isinstance(node, kind), *node.find_all(kind)]


def _clause_around(siblings: Sequence[nodes.Node], at: int) -> str:
    """The SQL of the clause that a block stands in, which can bind to what the block adds."""
    before, after = (
        _STARTS_A_CLAUSE.split(
            " ".join(each.data for node in side for each in _with(node, nodes.TemplateData))
        )
        for side in (siblings[:at], siblings[at + 1 :])
    )
    return " ".join([*before[-1].split(), "|", *after[0].split()])


def _relations(node: nodes.Node) -> Iterator[str]:
    """The names in `node` that give a relation, whose own name differs by the target."""
    return (each.name for each in _with(node, nodes.Name) if each.name in ("this", "ref", "source"))


def _names_as_text(choice: nodes.Node) -> Iterator[str]:
    """The relations that a choice turns into text, as in `'prod' in this | string`."""
    for each in _with(choice, (nodes.Filter, nodes.Concat)):
        if getattr(each, "name", "string") in ("string", "lower", "upper"):
            yield from _relations(each)


def _variables(node: nodes.Node) -> Iterator[str]:
    for call in _with(node, nodes.Call):
        if getattr(call.node, "name", "") == "var":
            yield str(getattr(call.args[0], "value", "...")) if call.args else "..."


def _leaves(scopes: Iterable[Mapping[str, Any]]) -> Iterator[tuple[str, Any]]:
    """Each variable, and each one under the name of a package."""
    for scope in scopes:
        for name, value in scope.items():
            yield name, value
            yield from value.items() if isinstance(value, Mapping) else ()


def _base(name: str) -> str:
    return name.partition("__")[2] or name
