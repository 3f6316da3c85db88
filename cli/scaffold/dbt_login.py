"""A workflow's login, from a dbt profile as it is written. No value of the profile is copied."""

import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from kapso_cost.cli.scaffold.login import GOOGLE_KEY, Login, SecretFile
from kapso_cost.estimators.dbt.login import dbt_variable, profile_name
from kapso_cost.worktree.survey import is_ignored

_CALL = r"""env_var\(\s*(?:var\s*=\s*)?['"](\w+)['"]"""
_ENV_VAR = re.compile(_CALL + r"\s*([,)])")
_ONLY_ENV_VAR = re.compile(r"\{\{\s*" + _CALL + r"[^{}]*\)\s*(\|\s*as_text\s*)?}}")
_JINJA_COMMENT = re.compile(r"(?s)\{#.*?#}")
_SET_BY_GITHUB = re.compile(r"CI|HOME|PATH|PWD|USER|(GITHUB|RUNNER)_\w+")
_NEVER_A_LOGIN = re.compile(r"USER|GITHUB_\w+")
_LOCAL_HOST = re.compile(r"localhost|127\.[\d.]+|::1|/.*")
_PROJECT_FILES = ("dbt_project.yml", "packages.yml", "dependencies.yml")
_FOLDERS = ("model", "macro", "seed", "snapshot", "test")  # as in `model-paths: [models]`

_PROFILES = SecretFile(
    "DBT_PROFILES_YML", "profiles.yml", "DBT_PROFILES_DIR", "profiles.yml", by_folder=True
)
# The fields that hold a file's path, and the secret for that file's content.
_FILE_FIELDS = {
    "keyfile": "GCP_KEY_JSON",
    "private_key_path": "SNOWFLAKE_PRIVATE_KEY_PEM",
    "sslcert": "PG_SSLCERT_PEM",
    "sslkey": "PG_SSLKEY_PEM",
    "sslrootcert": "PG_SSLROOTCERT_PEM",
}
# The values of Snowflake's `authenticator` that no secret is enough for.
_AUTHENTICATORS = {
    "externalbrowser": "a person at a browser",
    "oauth_authorization_code": "a person at a browser",
    "username_password_mfa": "a person with a second factor",
    "workload_identity": "a step that gives the runner that identity",
}


@dataclass(frozen=True)
class _Target:
    name: str
    fields: Mapping[str, Any]
    chosen_by: list[str]  # the environment variables that decide which target is used


def dbt_login(project: Path, profiles: Path) -> Login:
    """The login for the target that dbt would use now. `DbtProfile` must have accepted it."""
    target = _target(project, profiles)
    paths = {key: str(target.fields[key]) for key in _file_fields(target.fields, project)}
    others = {key: value for key, value in target.fields.items() if key not in paths}
    required, optional = _variables([others, *_contents(project)])
    files, advice = [], list(_obstacles(target.fields))
    for key, path in paths.items():
        named = _ONLY_ENV_VAR.fullmatch(path.strip())
        variable = named[1] if named else f"DBT_{key.upper()}"
        files.append(SecretFile(_FILE_FIELDS[key], key, variable, f"the file that {key} names"))
        if not named:
            advice.append(
                f"The profile's {key} is a file that GitHub lacks. For the workflow's copy to be "
                f"""used, write {key}: "{{{{ env_var('{variable}', 'YOUR/PATH') }}}}"."""
            )
    if (target.fields.get("type"), _render(target.fields.get("method"))) == ("bigquery", "oauth"):
        files.append(GOOGLE_KEY)
    if profiles.parent != project or is_ignored(profiles):
        files.append(_PROFILES)
    if optional:
        advice.append(
            f"These keep their defaults unless the workflow sets them: {', '.join(optional)}."
        )
    if target.chosen_by:
        advice.append(
            f"dbt's target depends on {', '.join(target.chosen_by)}, so the workflow sets "
            f"DBT_TARGET to {target.name!r}, which it is here. For another, delete the workflow "
            "and run `DBT_TARGET=NAME kapso-cost init --github`."
        )
    pinned = target.name if target.chosen_by else ""
    return Login(variables=required, files=files, target=pinned, advice=advice)


def _target(project: Path, profiles: Path) -> _Target:
    name = profile_name(project)
    profile = _load(profiles)[name]
    if chosen := dbt_variable("TARGET"):
        return _Target(chosen, profile["outputs"][chosen], ["DBT_TARGET"])
    written = str(profile.get("target", "default"))
    chosen_by = sorted({variable for variable, _ in _ENV_VAR.findall(written)})
    return _Target(_render(written), profile["outputs"][_render(written)], chosen_by)


def _file_fields(fields: Mapping[str, Any], project: Path) -> Iterator[str]:
    """The fields that name a file which a checkout would lack."""
    for key in filter(fields.get, _FILE_FIELDS):
        path = project / str(fields[key])
        is_committed = path.is_relative_to(project) and path.is_file() and not is_ignored(path)
        if key != "sslrootcert" or not (fields[key] == "system" or is_committed):
            yield key


def _obstacles(fields: Mapping[str, Any]) -> Iterator[str]:
    """What keeps the workflow from logging in, whichever secrets it has."""
    if needed := _AUTHENTICATORS.get(_render(fields.get("authenticator")).lower()):
        yield f"The workflow cannot log in yet: the profile's authenticator needs {needed}."
    if fields.get("type") == "postgres":
        if _LOCAL_HOST.fullmatch(str(fields.get("host"))):
            yield "The workflow cannot log in yet: the profile's host is this machine."
        if not any(map(fields.get, ("password", "pass", "sslkey"))):
            yield "The profile has no password, and GitHub has no ~/.pgpass to take one from."
    read = {name for text in _texts(dict(fields)) for name, _ in _ENV_VAR.findall(text)}
    for name in sorted(filter(_NEVER_A_LOGIN.fullmatch, read)):
        yield f"The profile reads {name}, which is GitHub's to set. For a secret, use another name."
    if dbt_variable("PROFILE"):
        yield "DBT_PROFILE is set here, so set it in the workflow too."


def _contents(project: Path) -> Iterator[object]:
    """What dbt renders of the project's own files."""
    yield from (_load(project / name) for name in _PROJECT_FILES)
    settings = _load(project / "dbt_project.yml") or {}
    for kind in _FOLDERS:
        for folder in _texts(settings.get(f"{kind}-paths", f"{kind}s")):
            for path in filter(Path.is_file, (project / folder).rglob("*")):
                if path.suffix == ".sql":
                    yield _JINJA_COMMENT.sub("", path.read_text("utf-8", errors="replace"))
                elif path.suffix in (".yml", ".yaml") and b"env_var" in path.read_bytes():
                    yield _load(path)


def _variables(settings: object) -> tuple[list[str], list[str]]:
    """The environment variables that settings require, and those that have a default."""
    uses = [use for text in _texts(settings) for use in _ENV_VAR.findall(text)]
    names = {name for name, _ in uses if not _SET_BY_GITHUB.fullmatch(name)}
    required = {name for name, after in uses if after == ")"}
    return sorted(names & required), sorted(names - required)


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for inner in value.values() if isinstance(value, dict) else value:
            yield from _texts(inner)


def _load(path: Path) -> Any:
    """A YAML file's content. None if there is none, or if it is for dbt to complain about."""
    try:
        return yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError):
        return None


def _render(value: object) -> str:
    """A value with its `env_var`s filled in. Empty if it is missing, or needs more than those."""
    if not re.search("{[{%]", text := "" if value is None else str(value)):
        return text
    import jinja2

    jinja = jinja2.Environment()
    jinja.filters |= dict.fromkeys(("as_bool", "as_native", "as_number", "as_text"), str)
    try:
        return jinja.from_string(text).render(
            env_var=lambda var, default=None: os.environ.get(var, default)
        )
    except jinja2.TemplateError:
        return ""
