"""The connection in a dbt profile, so that an engine logs in where dbt does, and as dbt does."""

import ast
import contextlib
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.dbt.target import Target
from kapso_cost.estimators.dbt.versions import dbt_release

if TYPE_CHECKING:
    from google.cloud import bigquery
    from snowflake.connector import SnowflakeConnection

_REQUIRED_VARIABLE = re.compile(r"""env_var\(\s*['"](\w+)['"]\s*\)""")
_CASTS = ("as_bool", "as_native", "as_number")
_ENDS_IN_CAST = re.compile(rf"\|\s*({'|'.join(_CASTS)}|int)\s*}}}}\s*$")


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
        self._project = Path(project).absolute()
        self._file = find_profiles(self._project, profiles_dir)
        name = profile_name(self._project)
        profile = _entry(_load(self._file), name, str(self._file))
        self._where = f"the profile {name!r} in {self._file}"
        outputs = _entry(profile, "outputs", self._where)
        target = target or dbt_variable("TARGET")
        target = target or _render(profile.get("target", "default"), "target")
        self._output = _entry(outputs, target, f"outputs of {self._where}")
        self._where = f"the target {target!r} of {self._where}"

    @property
    def file(self) -> Path:
        return self._file

    @property
    def type(self) -> str:
        """dbt's name for the adapter, such as `postgres`."""
        return str(_render(_entry(self._output, "type", self._where), "type"))

    @property
    def variables(self) -> list[str]:
        """The environment variables that the target needs, and has no default for."""
        return sorted(set(_REQUIRED_VARIABLE.findall(" ".join(map(str, self._output.values())))))

    def duckdb_file(self) -> Path:
        return self._target("duckdb").duckdb_file()

    def postgresql_conninfo(self) -> str:
        return self._target("postgres").postgresql_conninfo()

    def bigquery_client(self) -> "bigquery.Client":
        return self._target("bigquery").bigquery_client()

    def snowflake_connection(self) -> "SnowflakeConnection":
        return self._target("snowflake").snowflake_connection()

    def _target(self, expected: str) -> Target:
        if self.type != expected:
            raise ValueError(f"{self._where} is of the type {self.type}, not {expected}")
        fields = {key: _render(value, key) for key, value in self._output.items()}
        return Target(fields, self._project, self._where)


def environment(project: Path) -> dict[str, str]:
    """What dbt would have in the caller's `project`. Since 1.12, that includes the nearest .env."""
    files = (folder / ".env" for folder in (project, *project.parents))
    if dbt_release() != "1.12" or not (file := next(filter(Path.is_file, files), None)):
        return dict(os.environ)
    import dotenv

    loaded = {key: value for key, value in dotenv.dotenv_values(file).items() if value is not None}
    return loaded | dict(os.environ)


def dbt_variable(name: str) -> str | None:
    """dbt reads each of its settings from two variables, and the newer one wins."""
    return os.environ.get(f"DBT_ENGINE_{name}") or os.environ.get(f"DBT_{name}")


def profile_name(project: Path) -> str:
    settings = project / "dbt_project.yml"
    name = dbt_variable("PROFILE") or _entry(_load(settings), "profile", str(settings))
    return str(_render(name, "profile"))


def find_profiles(project: Path, profiles_dir: str | os.PathLike[str] | None) -> Path:
    named = profiles_dir or dbt_variable("PROFILES_DIR")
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


def _render(value: Any, key: str) -> Any:
    """As dbt does it: a template gives text, unless it ends in a cast."""
    if isinstance(value, dict):
        return {name: _render(inner, key) for name, inner in value.items()}
    if not isinstance(value, str) or not re.search("{[{%]", value):
        return value
    require_extra("dbt", "jinja2")
    import jinja2

    jinja = jinja2.Environment(undefined=jinja2.StrictUndefined)
    jinja.filters |= dict.fromkeys((*_CASTS, "as_text"), str)
    try:
        text = jinja.from_string(value).render(env_var=_env_var)
    except jinja2.TemplateError:
        if key == "password":  # dbt takes such a one as it is
            return value
        raise ValueError(
            f"{key} in dbt's settings uses Jinja that needs more than env_var"
        ) from None
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text) if _ENDS_IN_CAST.search(value) else text
    return text


def _env_var(name: str, default: object = None) -> object:
    if (value := os.environ.get(name, default)) is None:
        raise ValueError(f"dbt's settings need the environment variable {name}, which is not set")
    return value
