"""A workflow's login, from a dbt profile as it is written. No value of the profile is copied."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from kapso_cost.cli.scaffold.recipe import Login, SecretFile
from kapso_cost.estimators.dbt.adapters import adapter_named
from kapso_cost.estimators.dbt.login import ENV_VAR, WrittenTarget, dbt_variable
from kapso_cost.worktree.repository import is_ignored

_ONLY_ENV_VAR = re.compile(r"\{\{\s*" + ENV_VAR.pattern + r"([^{}]*\))?\s*(\|\s*as_text\s*)?}}")
_JINJA_COMMENT = re.compile(r"(?s)\{#.*?#}")
_SET_BY_GITHUB = re.compile(r"CI|HOME|PATH|PWD|USER|(GITHUB|RUNNER)_\w+")
_NEVER_A_LOGIN = re.compile(r"USER|GITHUB_\w+")
_PROJECT_FILES = ("dbt_project.yml", "packages.yml", "dependencies.yml")
_FOLDERS = ("model", "macro", "seed", "snapshot", "test")  # as in `model-paths: [models]`

_PROFILES = SecretFile(
    "DBT_PROFILES_YML", "profiles.yml", "DBT_PROFILES_DIR", "profiles.yml", by_folder=True
)


def dbt_login(target: WrittenTarget, without_dbt: Login) -> Login:
    """The login for this target. `without_dbt` is what its warehouse needs by itself."""
    project, profiles, adapter = target.project, target.file, adapter_named(target.type)
    texts = {key: target.text_of(key) for key in target.fields}
    paths = {
        key: str(target.fields[key]) for key in adapter.key_files if _is_missing_in_ci(target, key)
    }
    others = {key: value for key, value in target.fields.items() if key not in paths}
    required, optional = _variables([others, *_contents(project)])
    advice = [f"The workflow cannot log in yet: {why}." for why in adapter.obstacles(texts)]
    advice += _clashes(target)
    files = []
    for key, path in paths.items():
        named = _ONLY_ENV_VAR.fullmatch(path.strip())
        variable = named[1] if named else f"DBT_{key.upper()}"
        files.append(
            SecretFile(adapter.key_files[key], key, variable, f"the file that {key} names")
        )
        if not named:
            advice.append(
                f"The profile's {key} is a file that GitHub lacks. For the workflow's copy to be "
                f"""used, write {key}: "{{{{ env_var('{variable}', 'YOUR/PATH') }}}}"."""
            )
    if adapter.logs_in_as_its_kind(texts):
        files += without_dbt.files
    if profiles.parent != project or is_ignored(profiles):
        files.append(_PROFILES)
    if optional:
        advice.append(
            f"These keep their defaults unless the workflow sets them: {', '.join(optional)}."
        )
    if target.chosen_by:
        advice.append(
            f"dbt's target depends on {', '.join(target.chosen_by)}, so the workflow sets "
            f"DBT_TARGET to {target.name!r}, its value here. For another, delete the workflow "
            "and run `DBT_TARGET=NAME kapso-cost init --github`."
        )
    pinned = target.name if target.chosen_by else ""
    return Login(variables=required, files=files, target=pinned, advice=advice)


def _is_missing_in_ci(target: WrittenTarget, key: str) -> bool:
    """Whether a field names a file that CI will lack. Only certificates count as committed."""
    if not (written := target.fields.get(key)) or written == "system":
        return False
    path = target.project / str(written)
    is_committed = path.is_relative_to(target.project) and path.is_file() and not is_ignored(path)
    return not (is_committed and "cert" in key)


def _clashes(target: WrittenTarget) -> Iterator[str]:
    """The variables that would mean something else in the workflow."""
    read = {name for text in _texts(dict(target.fields)) for name, _ in ENV_VAR.findall(text)}
    for name in sorted(filter(_NEVER_A_LOGIN.fullmatch, read)):
        yield f"The profile reads {name}, which is GitHub's to set. For a secret, use another name."
    if dbt_variable("PROFILE", target.env):
        yield "DBT_PROFILE is set here, so set it in the workflow too."


def _contents(project: Path) -> Iterator[object]:
    """The contents of the project's files in which dbt evaluates `env_var`."""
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
    uses = [use for text in _texts(settings) for use in ENV_VAR.findall(text)]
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
    """A YAML file's content. None if it is missing or invalid, which dbt will report."""
    try:
        return yaml.safe_load(path.read_bytes())
    except (OSError, yaml.YAMLError):
        return None
