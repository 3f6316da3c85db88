"""kapso-cost init"""

import importlib.metadata
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

import click

from kapso_cost.cli.output import Exit, say
from kapso_cost.cli.scaffold.kinds import KINDS, detect
from kapso_cost.cli.scaffold.recipe import Recipe, contract_test_file, costs_file, settings_file
from kapso_cost.cli.scaffold.workflow import workflow
from kapso_cost.cli.settings import FILE, Settings, root
from kapso_cost.contract.errors import ConfigError
from kapso_cost.estimators.dbt.versions import VERSIONS, dbt_release

_CONFIG = "cost.yaml"  # where a project may have its cost policy already
_OWN_VENV = "~/.local/share/kapso-cost"
_PACKAGES_OF_EXTRA = {
    "bigquery": ("google-cloud-bigquery", "sqlglot"),
    "dbt": ("dbt-core",),
    "duckdb": ("duckdb", "sqlglot"),
    "postgresql": ("psycopg", "sqlglot"),
    "snowflake": ("snowflake-connector-python", "sqlglot"),
    "trino": ("trino", "sqlglot"),
}


@click.command("init", short_help="Set a repository up to be priced.")
@click.argument("kind", type=click.Choice(list(KINDS)), required=False)
@click.option("--github", is_flag=True, help="Also write a workflow for pull requests.")
def command(*, kind: str | None, github: bool) -> int:
    """Write an estimator, settings and a contract test.

    They go at the top of the working copy, and no file is overwritten. With no
    kind, a dbt_project.yml means dbt, and a platform_plan.json means plan-file.
    """
    top = root()
    if not (kind := kind or detect(top)):
        raise click.UsageError(
            "there is no dbt_project.yml or platform_plan.json here, "
            f"so name a kind: {', '.join(KINDS)}"
        )
    recipe = KINDS[kind](top)
    texts = {
        "costs.py": costs_file(recipe),
        FILE: settings_file(recipe, _CONFIG if (top / _CONFIG).is_file() else None),
        "test_costs.py": contract_test_file(recipe),
        **recipe.history,
    }
    if github:
        texts[".github/workflows/cost.yml"] = workflow(recipe, (top / ".gitmodules").exists())
    if (settings := Settings.find(top)) and settings.path.name != FILE:
        del texts[FILE]  # which would hide those settings
        say(f"kept  {os.path.relpath(settings.path)}, which has the settings")
    has_own_estimator = os.path.lexists(top / "costs.py")
    for name, text in texts.items():
        shown = os.path.relpath(top / name)
        say(f"wrote {shown}" if _create(top / name, text) else f"kept  {shown}, which exists")
    say()
    if has_own_estimator:
        say("Your costs.py is as it was, so check that the unit under [cost] is its unit.")
        if recipe.history:
            say("To price from that run, set history in it, and restate query_limit in seconds.")
    for line in _advice(recipe, top, github):
        say(line)
    return Exit.FINE


def _create(path: Path, text: str) -> bool:
    """Write a new file, whole or not at all. Returns False if something is there already."""
    if os.path.lexists(path):
        return False
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
        try:
            path.write_text(text, "utf-8", errors="backslashreplace")
        except OSError:
            path.unlink()
            raise
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error}") from None
    return True


def _advice(recipe: Recipe, top: Path, github: bool) -> Iterator[str]:
    if recipe.is_beside_dbt and dbt_release() not in VERSIONS:
        packages = shlex.join([f".[{','.join(recipe.extras)}]", recipe.adapter, recipe.dbt_core])
        yield (
            "kapso-cost cannot rehearse with your dbt, so it needs an environment of its own. Keep "
            "your dbt, and run this in kapso-cost's clone:\n"
            f"  python3 -m venv {_OWN_VENV} && {_OWN_VENV}/bin/pip install {packages}\n"
            f"Then run {_OWN_VENV}/bin/kapso-cost, or link that one program into a folder on PATH."
        )
    elif missing := _missing_packages(recipe):
        yield f"Install what is missing, in kapso-cost's clone: pip install {shlex.join(missing)}"
    if recipe.advice:
        yield recipe.advice
    if not os.path.lexists(top / ".git"):
        yield "Only a git repository can be priced: run `git init` here, and commit."
    if github:
        secrets = [*recipe.login.secrets, *recipe.login.optional_variables]
        yield "On GitHub, set the variable KAPSO_COST_URL to git+ and kapso-cost's clone URL."
        if secrets:
            yield f"Add these secrets there too: {', '.join(secrets)}."
        for file in recipe.login.files:
            yield f"{file.secret} holds the whole of {file.content}."
        yield from recipe.login.advice
        if "duckdb" in recipe.extras:
            yield "The workflow marks the place for a step that gets the DuckDB file."
    yield "Next: kapso-cost try"


def _missing_packages(recipe: Recipe) -> list[str]:
    extras = [
        extra for extra in recipe.extras if not all(map(_is_installed, _PACKAGES_OF_EXTRA[extra]))
    ]
    missing = [f".[{','.join(extras)}]"] if extras else []
    if recipe.adapter and not _is_installed(recipe.adapter):
        missing.append(recipe.adapter)
    return missing


def _is_installed(package: str) -> bool:
    return any(importlib.metadata.distributions(name=package))
