"""The releases of dbt-core whose private classes we know."""

import contextlib
import importlib.metadata

from kapso_cost.estimators.base import require_extra

VERSIONS = ("1.10", "1.11", "1.12")


def version_of(package: str) -> str:
    """Empty if it is not installed."""
    with contextlib.suppress(importlib.metadata.PackageNotFoundError):
        return importlib.metadata.version(package)
    return ""


def dbt_release() -> str:
    """The installed dbt's, as in `1.12`. dbt 2 may come as the package `dbt`."""
    return ".".join((version_of("dbt-core") or version_of("dbt")).split(".")[:2])


def require_dbt() -> None:
    if (release := dbt_release()) and release not in VERSIONS:
        raise ValueError(
            f"dbt {release} is installed, and we can rehearse only with dbt-core "
            f"{', '.join(VERSIONS)}; keep your dbt, and install kapso-cost with its dbt extra "
            "in an environment of its own"
        )
    require_extra("dbt", "dbt.cli", "sqlglot")
