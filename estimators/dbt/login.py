"""The connection in a dbt profile, so that an engine logs in where dbt does, and as dbt does."""

import ast
import contextlib
import functools
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.dbt.adapters import bigquery, postgres, snowflake
from kapso_cost.estimators.dbt.target import Target
from kapso_cost.estimators.dbt.versions import dbt_release

if TYPE_CHECKING:
    from google.cloud.bigquery import Client
    from snowflake.connector import SnowflakeConnection

ENV_VAR = re.compile(r"""env_var\(\s*(?:var\s*=\s*)?['"](\w+)['"]\s*([,)])""")
"""A call of `env_var`: the variable, and a comma if it has a default, or else a bracket."""

_CASTS = ("as_bool", "as_native", "as_number")
_ENDS_IN_CAST = re.compile(rf"\|\s*({'|'.join(_CASTS)}|int)\s*}}}}\s*$")


@dataclass(frozen=True)
class WrittenTarget:
    """The target that dbt would use, with its fields as the profile has them."""

    project: Path
    file: Path
    name: str
    where: str  # for messages
    chosen_by: list[str]  # the environment variables that decide which target is used
    fields: Mapping[str, Any] = field(repr=False)
    env: Mapping[str, str] = field(repr=False)

    @classmethod
    def read(
        cls,
        project: Path,
        profiles_dir: str | os.PathLike[str] | None = None,
        target: str | None = None,
    ) -> "WrittenTarget":
        env = environment(project)
        file, name = find_profiles(project, profiles_dir, env), profile_name(project, env)
        profile, where = _entry(_load(file), name, str(file)), f"the profile {name!r} in {file}"
        outputs = _entry(profile, "outputs", where)
        chosen_by = [] if target else ["DBT_TARGET"]
        if not (target := target or dbt_variable("TARGET", env)):
            written = str(profile.get("target", "default"))
            chosen_by = sorted({variable for variable, _ in ENV_VAR.findall(written)})
            target = str(_render(written, "target", env))
        fields = _entry(outputs, target, f"outputs of {where}")
        return cls(
            project, file, target, f"the target {target!r} of {where}", chosen_by, fields, env
        )

    @property
    def type(self) -> str:
        return str(_render(_entry(self.fields, "type", self.where), "type", self.env))

    def text_of(self, key: str) -> str:
        """A field's value. It stays a template if it needs a variable, which may differ in CI."""
        written = str(self.fields[key] or "")
        with contextlib.suppress(ValueError, ImportError):
            return str(_render(written, key, {}))
        return written

    def rendered(self, expected_type: str) -> Target:
        if self.type != expected_type:
            raise ValueError(f"{self.where} is of the type {self.type}, not {expected_type}")
        fields = {key: _render(value, key, self.env) for key, value in self.fields.items()}
        return Target(fields, self.project, self.where)


class DbtProfile:
    """A target in the profile of the dbt project in the folder `project`, which is the caller's.

    `profiles_dir` and `target` are as for `Dbt`. No message quotes a value of the connection.
    """

    def __init__(
        self,
        project: str | os.PathLike[str] = ".",
        *,
        profiles_dir: str | os.PathLike[str] | None = None,
        target: str | None = None,
    ) -> None:
        self._target = WrittenTarget.read(Path(project).absolute(), profiles_dir, target)

    @property
    def file(self) -> Path:
        return self._target.file

    @property
    def type(self) -> str:
        """dbt's name for the adapter, such as `postgres`."""
        return self._target.type

    @property
    def variables(self) -> list[str]:
        """The environment variables that the target needs, and has no default for."""
        uses = ENV_VAR.findall(" ".join(map(str, self._target.fields.values())))
        return sorted({name for name, after in uses if after == ")"})

    def duckdb_file(self) -> Path:
        from kapso_cost.estimators.dbt.duckdb_target import database_file

        return database_file(self._target.rendered("duckdb"))

    def postgresql_conninfo(self) -> str:
        return postgres.conninfo(self._target.rendered("postgres"))

    def bigquery_client(self) -> "Client":
        return bigquery.client(self._target.rendered("bigquery"))

    def snowflake_connection(self) -> "SnowflakeConnection":
        return snowflake.connection(self._target.rendered("snowflake"))


def environment(project: Path) -> dict[str, str]:
    """What dbt would have in the caller's `project`. Since 1.12, that includes the nearest .env."""
    files = (folder / ".env" for folder in (project, *project.parents))
    if dbt_release() != "1.12" or not (file := next(filter(Path.is_file, files), None)):
        return dict(os.environ)
    import dotenv

    loaded = {key: value for key, value in dotenv.dotenv_values(file).items() if value is not None}
    return loaded | dict(os.environ)


def dbt_variable(name: str, env: Mapping[str, str]) -> str | None:
    """dbt reads each of its settings from two variables, and the newer one wins."""
    return env.get(f"DBT_ENGINE_{name}") or env.get(f"DBT_{name}")


def profile_name(project: Path, env: Mapping[str, str]) -> str:
    settings = project / "dbt_project.yml"
    name = dbt_variable("PROFILE", env) or _entry(_load(settings), "profile", str(settings))
    return str(_render(name, "profile", env))


def find_profiles(
    project: Path, profiles_dir: str | os.PathLike[str] | None, env: Mapping[str, str]
) -> Path:
    named = profiles_dir or dbt_variable("PROFILES_DIR", env)
    folders = [Path(named).expanduser()] if named else [project, Path.home() / ".dbt"]
    for folder in folders:
        if (folder / "profiles.yml").is_file():
            return folder.absolute() / "profiles.yml"
    places = " or ".join(map(str, folders))
    raise ValueError(f"there is no profiles.yml in {places}; set profiles_dir or DBT_PROFILES_DIR")


def _load(path: Path) -> object:
    import yaml  # slow to import

    try:
        return yaml.safe_load(path.read_bytes())
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror}") from None
    except (yaml.YAMLError, ValueError) as error:  # whose message quotes the line
        mark = getattr(error, "problem_mark", None)
        place = f", near line {mark.line + 1}" if mark else ", or is not UTF-8"
        raise ValueError(f"{path} is not valid YAML{place}") from None


def _entry(mapping: object, key: object, where: str) -> Any:
    if not isinstance(mapping, dict) or mapping.get(str(key)) is None:
        raise ValueError(f"there is no {key!r} in {where}")
    return mapping[str(key)]


def _render(value: Any, key: str, env: Mapping[str, str]) -> Any:
    """As dbt does it: a template gives text, unless it ends in a cast."""
    if isinstance(value, dict):
        return {name: _render(inner, key, env) for name, inner in value.items()}
    if not isinstance(value, str) or not re.search("{[{%]", value):
        return value
    require_extra("dbt", "jinja2")
    import jinja2

    jinja = jinja2.Environment(undefined=jinja2.StrictUndefined)
    jinja.filters |= dict.fromkeys((*_CASTS, "as_text"), str)
    try:
        text = jinja.from_string(value).render(env_var=functools.partial(_env_var, env))
    except jinja2.TemplateError:
        if key == "password":  # dbt takes such a one as it is
            return value
        raise ValueError(
            f"{key} in dbt's settings uses Jinja that needs more than env_var"
        ) from None
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text) if _ENDS_IN_CAST.search(value) else text
    return text


def _env_var(env: Mapping[str, str], var: str, default: object = None) -> object:
    if (value := env.get(var, default)) is None:
        raise ValueError(f"dbt's settings need the environment variable {var}, which is not set")
    return value
