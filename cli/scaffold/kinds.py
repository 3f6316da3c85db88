"""A recipe for each kind of project, from what is in its folder."""

import dataclasses
from collections.abc import Callable
from pathlib import Path

from kapso_cost.cli.scaffold.dbt_login import dbt_login
from kapso_cost.cli.scaffold.login import GOOGLE_KEY, Login, SecretFile
from kapso_cost.cli.scaffold.recipe import Recipe, literal
from kapso_cost.contract.errors import ConfigError
from kapso_cost.estimators import DbtProfile
from kapso_cost.worktree.survey import default_branch

_FILES = 'files="**/*.sql"'
_BIGQUERY_RATE = "# The rate is for a TiB on demand in the US. Other regions differ.\n"
_SNOWFLAKE_RATE = (
    "# Snowflake bills time, not bytes. For credits, make `rate` what a TiB scanned costs you.\n"
)

_BIGQUERY = Recipe(
    ["BigQuery"],
    f'{_BIGQUERY_RATE}estimate = BigQuery({_FILES}, rate=6.25, unit="usd")',
    "usd",
    advice="It uses Google's default login and project: see `gcloud auth application-default`.",
    extras=["bigquery"],
    login=Login(files=[GOOGLE_KEY]),
)
_SNOWFLAKE = Recipe(
    ["Snowflake"],
    f'{_SNOWFLAKE_RATE}estimate = Snowflake({_FILES}, rate=1024, unit="GiB")',
    "GiB",
    advice="It uses the default connection in Snowflake's connections.toml.",
    extras=["snowflake"],
    login=Login(
        files=[
            SecretFile(
                "SNOWFLAKE_CONNECTIONS_TOML",
                "connections.toml",
                "SNOWFLAKE_HOME",
                "connections.toml",
                by_folder=True,
            )
        ],
        advice=["Its [default] must log in with no browser and no key file."],
    ),
)
_POSTGRESQL = Recipe(
    ["PostgreSQL"],
    f'estimate = PostgreSQL({_FILES}, unit="cost units")',
    "cost units",
    advice="It connects as psql does: by PGHOST, PGDATABASE, PGUSER and ~/.pgpass.",
    extras=["postgresql"],
    login=Login(["PGHOST"], optional_variables=["PGPORT", "PGDATABASE", "PGUSER", "PGPASSWORD"]),
)
_COMMAND = Recipe(
    ["Command"],
    "# It runs in a checkout of the ref, and prints a number. If it prints JSON, add key=.\n"
    'estimate = Command("echo \'put your command in costs.py\' >&2; false", unit="credits")',
    "credits",
    has_items=False,
    advice="Put your command, and the unit of what it prints, in costs.py.",
)
_PLAN_FILE = Recipe(
    ["PlanFile"],
    'estimate = PlanFile("platform_plan.json", "estimated_credits", unit="credits")',
    "credits",
    has_items=False,
)


def _duckdb(root: Path) -> Recipe:
    found = sorted(path.name for path in root.glob("*.duckdb"))
    database = literal(found[0] if found else "warehouse.duckdb")
    return Recipe(
        ["DuckDB"],
        f'estimate = DuckDB(HERE / {database}, {_FILES}, unit="rows")',
        "rows",
        advice="" if len(found) == 1 else f"Name your database in costs.py, not {database}.",
        extras=["duckdb"],
    )


# For each dbt adapter: the kind that has the same warehouse, and a limit for macros' queries.
_DBT_WAREHOUSES = {
    "bigquery": ("bigquery", "# query_limit=0.1,"),
    "snowflake": ("snowflake", "# query_limit=10,"),
    "duckdb": ("duckdb", "query_limit=10_000_000,"),
    "postgres": ("postgresql", "query_limit=1_000_000,"),
}
_DBT = """\
# It logs in as dbt does, so the login stays in profiles.yml.
estimate = Dbt(
{settings}    built_from={branch},  # the branch whose models the warehouse holds
    command="run",  # "build" adds tests, snapshots and seeds
    unit={unit},
    # What macros' queries over data may cost in all. A candidate can then read your data.
    {limit}
)"""
_SECONDS_A_FILE = 1  # several times what a model and its tests take, for a remote warehouse's sake


def _dbt(root: Path) -> Recipe:
    if not (project := _dbt_project(root)):
        raise ConfigError("there is no dbt_project.yml here; run init in the dbt project's folder")
    try:
        profile = DbtProfile(project)
        adapter = profile.type
    except (ValueError, ImportError) as error:
        raise ConfigError(f"cannot tell which warehouse dbt uses: {error}") from None
    if adapter not in _DBT_WAREHOUSES:
        raise ConfigError(
            f"dbt's target is of the type {adapter}, and only {', '.join(_DBT_WAREHOUSES)} can be "
            "priced; choose another in DBT_TARGET, or use `kapso-cost init command`"
        )
    kind, limit = _DBT_WAREHOUSES[adapter]
    warehouse = KINDS[kind](root)
    branch, folder = default_branch(root), str(project.relative_to(root))
    inside = f"    project_dir={literal(folder)},\n" * (project != root)
    return dataclasses.replace(
        warehouse,
        estimators=["Dbt"],
        code=_DBT.format(
            settings=inside, branch=literal(branch), unit=literal(warehouse.unit), limit=limit
        ),
        timeout=60 * (2 + _SECONDS_A_FILE * _count_models(project) // 60),
        advice="",
        extras=["dbt", *warehouse.extras],
        adapter=f"dbt-{adapter}",
        project_dir=folder,
        built_from=branch,
        login=dbt_login(project, profile.file),
    )


def _count_models(project: Path) -> int:
    """Its SQL files and its packages', of which one may be a link to a folder above."""
    folders = {project.resolve(), *(path.resolve() for path in project.glob("dbt_packages/*"))}
    files = {path for folder in folders for path in folder.rglob("*.sql")}
    return sum({"macros", "target"}.isdisjoint(path.parts[-8:]) for path in files)


def _dbt_project(root: Path) -> Path | None:
    """The nearest folder with a dbt_project.yml, from the current one up to `root`."""
    folders = [up for up in (Path.cwd(), *Path.cwd().parents) if up.is_relative_to(root)]
    return next((folder for folder in folders if (folder / "dbt_project.yml").is_file()), None)


KINDS: dict[str, Callable[[Path], Recipe]] = {
    "dbt": _dbt,
    "bigquery": lambda _: _BIGQUERY,
    "snowflake": lambda _: _SNOWFLAKE,
    "duckdb": _duckdb,
    "postgresql": lambda _: _POSTGRESQL,
    "command": lambda _: _COMMAND,
    "plan-file": lambda _: _PLAN_FILE,
}


def detect(root: Path) -> str | None:
    """The kind that the project's files point to, if any."""
    if _dbt_project(root):
        return "dbt"
    return "plan-file" if (root / "platform_plan.json").is_file() else None
