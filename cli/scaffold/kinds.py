"""A recipe for each kind of project, from what is in its folder."""

import contextlib
import dataclasses
import shutil
from collections.abc import Callable
from pathlib import Path

from kapso_cost.cli.scaffold.dbt_login import dbt_login
from kapso_cost.cli.scaffold.recipe import GOOGLE_KEY, HISTORY, Login, Recipe, SecretFile, literal
from kapso_cost.contract.errors import ConfigError
from kapso_cost.estimators.dbt.adapters import adapter_named
from kapso_cost.estimators.dbt.login import WrittenTarget, dbt_variable
from kapso_cost.estimators.dbt.packages import Copy
from kapso_cost.estimators.dbt.run_results import files_in, invocations
from kapso_cost.estimators.dbt.versions import VERSIONS, dbt_release
from kapso_cost.worktree.repository import default_branch

_FILES = 'files="**/*.sql"'
_WEIGHTED = "weighted rows"
_BIGQUERY_RATE = "# The rate is for a TiB on demand in the US. Other regions differ.\n"
_SNOWFLAKE_RATE = (
    "# Snowflake bills time, not bytes. For credits, make `rate` what a TiB scanned costs you.\n"
)
_TRINO_CODE = f"""
def connect():
    from trino import auth, dbapi

    user, password = os.environ["TRINO_USER"], os.getenv("TRINO_PASSWORD")
    return dbapi.connect(
        os.environ["TRINO_HOST"],
        port=int(os.getenv("TRINO_PORT") or (443 if password else 8080)),
        user=user,
        http_scheme="https" if password else "http",
        auth=auth.BasicAuthentication(user, password) if password else None,
        catalog=os.getenv("TRINO_CATALOG") or None,
        schema=os.getenv("TRINO_SCHEMA") or None,
    )


estimate = Trino(connect=connect, {_FILES}, unit="rows")"""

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
_TRINO = Recipe(
    ["Trino"],
    _TRINO_CODE,
    "rows",
    advice="It connects by TRINO_HOST, TRINO_USER and the other variables that costs.py names.",
    extras=["trino"],
    login=Login(
        ["TRINO_HOST", "TRINO_USER"],
        optional_variables=["TRINO_PORT", "TRINO_PASSWORD", "TRINO_CATALOG", "TRINO_SCHEMA"],
    ),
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
        f'estimate = DuckDB(HERE / {database}, {_FILES}, weighted=True, unit="{_WEIGHTED}")',
        _WEIGHTED,
        advice="" if len(found) == 1 else f"Name your database in costs.py, not {database}.",
        extras=["duckdb"],
    )


_DBT = """\
# It logs in as dbt does, so the login stays in profiles.yml.
estimate = Dbt(
{settings}    built_from={branch},  # the branch whose models the warehouse holds
    command="run",  # "build" adds tests, snapshots and seeds
    {unit}
    # What macros' queries over data may cost in all. A candidate can then read your data.
    {limit}
)"""
_HISTORY = (
    f"history={literal(HISTORY)},  # dbt's run_results.json files. A week of them gives a month"
)
_MONEY = '# cost_per_hour=6,  # with unit="usd", for money. Limits are in the unit, so adjust them'
_HAS_HISTORY = (
    f"Commit {HISTORY}/, which has only times. For the cost a month, fetch a week of production's "
    "run_results.json files into it, and do not commit those: they hold SQL and vars."
)
_NO_HISTORY = (
    "There is no run in target/, so prices will be the planner's guesses. For real ones, run "
    f"`dbt run`, copy target/run_results.json into {HISTORY}/, and set history in costs.py."
)
_SECONDS_A_FILE = 1  # generous, to allow for a remote warehouse


def _dbt(root: Path) -> Recipe:
    if not (project := _dbt_project(root)):
        raise ConfigError("there is no dbt_project.yml here; run init in the dbt project's folder")
    try:
        target = WrittenTarget.read(project)
        adapter = adapter_named(target.type)
    except (ValueError, ImportError) as error:
        raise ConfigError(f"cannot tell which warehouse dbt uses: {error}") from None
    except NotImplementedError as error:
        remedy = "choose another in DBT_TARGET, or use `kapso-cost init command`"
        raise ConfigError(f"{error}; {remedy}") from None
    warehouse = KINDS[adapter.kind](root)
    branch, folder = default_branch(root), str(project.relative_to(root))
    inside = f"    project_dir={literal(folder)},\n" * (project != root)
    history, release = _last_run(target), dbt_release()
    has_history = bool(history or files_in(root / HISTORY))
    is_money = warehouse.unit == "usd"  # a price in money is useful without a history
    is_timed = has_history and not is_money
    unit, limit = ("seconds", 10) if is_timed else (warehouse.unit, adapter.query_limit)
    lines = [f"{'# ' * (not has_history)}{_HISTORY}", f"unit={literal(unit)},"]
    if is_timed:
        lines.append(_MONEY)
    elif not is_money:
        lines[-1] += (
            '  # with a history: "seconds", here and in kapso-cost.toml, and query_limit=10'
        )
        lines += ["weighted=True,  # a sorted row counts for more than a scanned one"] * (
            unit == _WEIGHTED
        )
    return dataclasses.replace(
        warehouse,
        estimators=["Dbt"],
        code=_DBT.format(
            settings=inside,
            branch=literal(branch),
            unit="\n    ".join(lines),
            limit=f"{'# ' * adapter.is_billed}query_limit={limit:_},",
        ),
        unit=unit,
        history=history,
        timeout=60 * (2 + _SECONDS_A_FILE * _count_models(project) // 60),
        advice=_HAS_HISTORY if has_history else _NO_HISTORY,
        extras=["dbt", *warehouse.extras],
        adapter=f"dbt-{target.type}",
        dbt_core=f"dbt-core~={release if release in VERSIONS else VERSIONS[-1]}.0",
        is_beside_dbt=release not in ("", *VERSIONS) or _dbt_has_no_python(),
        project_dir=folder,
        built_from=branch,
        login=dbt_login(target, warehouse.login),
    )


def _dbt_has_no_python() -> bool:
    """Whether the `dbt` on PATH is a compiled program. `dbt --version` would call the network."""
    with contextlib.suppress(OSError), open(shutil.which("dbt") or "", "rb") as program:
        return program.read(2) != b"#!"
    return False


def _last_run(target: WrittenTarget) -> dict[str, str]:
    """A copy of dbt's last run_results.json by its path, if that is of a usable run."""
    with contextlib.suppress(ValueError, OSError):
        named = Copy(target.project, Path()).setting("dbt_project.yml", "target-path")
        folder = target.project / str(dbt_variable("TARGET_PATH", target.env) or named or "target")
        for run in invocations([str(folder / "run_results.json")]):
            if run.is_real and run.nodes():
                name = f"{run.metadata.generated_at:%Y-%m-%d-%H%M%S}.json"
                return {f"{HISTORY}/{name}": run.without_secrets()}
    return {}


def _count_models(project: Path) -> int:
    """Count the SQL files of a project and its packages. A package may link to a parent folder."""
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
    "trino": lambda _: _TRINO,
    "command": lambda _: _COMMAND,
    "plan-file": lambda _: _PLAN_FILE,
}


def detect(root: Path) -> str | None:
    """The kind that the project's files point to, if any."""
    if _dbt_project(root):
        return "dbt"
    return "plan-file" if (root / "platform_plan.json").is_file() else None
