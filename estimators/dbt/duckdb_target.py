"""A DuckDB that is opened as dbt's target says, but read-only."""

import contextlib
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.base import require_extra
from kapso_cost.estimators.dbt.target import Target
from kapso_cost.estimators.sql.reading.names import quoted
from kapso_cost.estimators.sql.reading.tokens import literal, render
from kapso_cost.estimators.warehouses.duckdb.engine import DuckDB

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

_REMOTE = re.compile(r"md:|motherduck:|\w+://")
# They would have a read-only connection write, or reach past the machine.
_NOT_FOR_READING = re.compile(r"access_mode|temp_directory|.*(external|install|log_|profil).*")


def database_file(target: Target) -> Path:
    if _is_in_memory(target) or _REMOTE.match(path := str(target.fields["path"])):
        raise ValueError(f"{target.where} has no local file as its path, so no tables to plan on")
    return target.project / Path(path).expanduser()


def duckdb_of(target: Target) -> DuckDB:
    """Its queries may read the files in the caller's working copy, and under `external_root`."""
    file = target.scratch / "memory.duckdb" if _is_in_memory(target) else database_file(target)
    if not file.exists():  # as it is before the first `dbt run`
        require_extra("duckdb", "duckdb")
        import duckdb

        duckdb.connect(file := target.scratch / file.name).close()
    folders = [target.working_copy, target.project / target.fields.get("external_root", ".")]
    return _ProfiledDuckDB(file, allowed_directories=folders, target=target)


def _is_in_memory(target: Target) -> bool:
    return str(target.fields.get("path") or ":memory:").startswith(":memory:")


@dataclass(frozen=True, kw_only=True)
class _ProfiledDuckDB(DuckDB):
    """With the target's settings, extensions and local attachments. Its plugins are not run."""

    target: Target

    @contextlib.contextmanager
    def open(self) -> Iterator[Any]:
        """In the project's folder, as dbt is. DuckDB checks a relative path from there."""
        with contextlib.ExitStack() as stack:
            stack.callback(os.chdir, os.getcwd())
            os.chdir(self.target.project if self.target.project.is_dir() else os.curdir)
            yield stack.enter_context(super().open())

    def _connect(self, config: Any) -> "DuckDBPyConnection":
        import duckdb

        fields, project = self.target.fields, self.target.project
        connection = super()._connect(config)
        for extension in fields.get("extensions") or ():
            name = extension if isinstance(extension, str) else extension["name"]
            with contextlib.suppress(duckdb.Error):  # a query that needs it will say so
                connection.load_extension(name)
        settings = {**fields.get("config_options", {}), **fields.get("settings", {})}
        for name, value in settings.items():
            if re.fullmatch(r"\w+", name) and not _NOT_FOR_READING.fullmatch(name.lower()):
                with contextlib.suppress(duckdb.Error):  # one of an extension that is not there
                    connection.execute(f"SET GLOBAL {name} = ?", [str(value)])
        for attached in fields.get("attach") or ():
            if (path := project / Path(attached["path"]).expanduser()).is_file():
                alias = render(quoted(attached.get("alias") or path.stem, self.traits))
                file = literal(str(path), self.traits)
                connection.execute(f"ATTACH IF NOT EXISTS {file} AS {alias} (READ_ONLY)")
        return connection
