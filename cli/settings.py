"""The repository's settings file: defaults for a command's own parameters, and a cost policy."""

import difflib
import os
import sys
import warnings
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from pydantic import ValidationError

from kapso_cost.admission import CostPolicy
from kapso_cost.contract.errors import ConfigError
from kapso_cost.contract.text import brief
from kapso_cost.contract.values import explain

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

FILE = "kapso-cost.toml"
_TABLES = ("try", "verify", "check", "run")
PATHS = ("repo", "config")


def root() -> Path:
    """The top of the working copy that we are run in. Outside any, the current folder."""
    here = Path.cwd()
    return next((up for up in (here, *here.parents) if os.path.exists(up / ".git")), here)


@dataclass(frozen=True)
class Settings:
    path: Path
    values: Mapping[str, Any]
    prefix: str = ""  # "tool.kapso-cost." in a pyproject.toml, for messages

    @classmethod
    def find(cls, folder: Path) -> "Settings | None":
        shared = _in_pyproject(folder / "pyproject.toml")
        if not os.path.lexists(folder / FILE):
            return shared
        if shared:
            warnings.warn(
                f"{FILE} is used, and not [tool.kapso-cost] of {shared.path}", stacklevel=1
            )
        return cls(folder / FILE, _load(folder / FILE))

    def tables(self) -> list[str]:
        """The names of the commands that have a table here."""
        self._refuse_unknown(self.values, ("estimator", *_TABLES, "cost"), "")
        return [name for name in _TABLES if self._table(name)]

    def policy(self) -> CostPolicy | None:
        """The `[cost]` table. By default it is enabled, and has the file's estimator."""
        if "cost" not in self.values:
            return None
        if "config" in self._table("run"):
            raise self._error("cost", "and run.config each give a cost policy; remove one")
        self._refuse_unknown(table := self._table("cost"), CostPolicy.model_fields, "cost.")
        defaults = {"enabled": True, "estimator": self.values.get("estimator")}
        try:
            return CostPolicy.model_validate(defaults | table)
        except ValidationError as error:
            raise ConfigError(f"{self.path}: {explain(error, f'{self.prefix}cost.')}") from None

    def defaults(self, command: click.Command) -> dict[str, Any]:
        """Checked values for a command, by the names of its parameters."""
        params = {key_of(param): param for param in command.params}
        table = self._table(str(command.name))
        self._refuse_unknown(table, params, f"{command.name}.")
        given = [(f"{command.name}.{key}", params[key], value) for key, value in table.items()]
        if "estimator" in self.values and "estimator" in params:
            given.insert(0, ("estimator", params["estimator"], self.values["estimator"]))
        context = click.Context(command)
        return {str(param.name): self._check(context, key, param, v) for key, param, v in given}

    def _table(self, name: str) -> dict[str, Any]:
        if not isinstance(table := self.values.get(name, {}), dict):
            raise self._error(name, f"must be a table, under [{self.prefix}{name}]")
        return table

    def _check(self, context: click.Context, key: str, param: click.Parameter, value: Any) -> Any:
        try:
            if param.multiple:
                default: Any = [_as_typed(param, v) for v in _listed(value)]
            else:
                default = _as_typed(param, value)
            param.type_cast_value(context, default)
        except click.BadParameter as error:
            raise self._error(key, f"is wrong: {error.message}") from None
        if param.name == "writable":
            return [each and str(self.path.parent / os.path.expanduser(each)) for each in default]
        return os.path.abspath(self.path.parent / default) if param.name in PATHS else default

    def _refuse_unknown(self, table: Collection[str], known: Collection[str], where: str) -> None:
        for key in table:
            if key not in known:
                near = difflib.get_close_matches(key.lower(), known, n=1)
                hint = f"did you mean {near[0]}?" if near else f"the choices are {', '.join(known)}"
                raise self._error(f"{where}{key}", f"is not a setting; {hint}")

    def _error(self, key: str, problem: str) -> ConfigError:
        return ConfigError(f"{self.path}: {self.prefix}{key} {problem}")


def key_of(param: click.Parameter) -> str:
    return max(param.opts, key=len).removeprefix("--")


def _listed(value: object) -> list[object]:
    return value if isinstance(value, list) else [value]


def _as_typed(param: click.Parameter, value: object) -> str | bool:
    """A value as the command line would give it."""
    if isinstance(param, click.Option) and param.is_flag:
        if isinstance(value, bool):
            return value
        expected = "true or false"
    elif param.type is click.STRING:
        if isinstance(value, str) and "\0" not in value:
            return value
        expected = "text in quotes"
    elif type(value) in (str, int, float):
        return str(value)
    else:
        expected = "a number, or text in quotes"
    raise click.BadParameter(f"write {expected}, not {brief(value)}")


def _in_pyproject(path: Path) -> Settings | None:
    try:
        tools = _load(path).get("tool") if path.is_file() else None
    except ConfigError as error:
        if os.access(path, os.R_OK) and b"tool.kapso" in path.read_bytes():
            raise
        # A broken pyproject.toml that has none of our settings is no reason to stop.
        warnings.warn(f"{error}; it is ignored", stacklevel=1)
        return None
    for name, values in tools.items() if isinstance(tools, dict) else ():
        if name.lower().replace("_", "-") == "kapso-cost":
            if name != "kapso-cost" or not isinstance(values, dict):
                raise ConfigError(f"{path}: write tool.{name} as the table [tool.kapso-cost]")
            return Settings(path, values, "tool.kapso-cost.")
    return None


def _load(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeError:
        raise ConfigError(f"{path} is not UTF-8; save it as that") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None
