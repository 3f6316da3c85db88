"""All that differs between dbt's adapters: one module for each, with a record named `ADAPTER`.

To add an adapter, add its module, under the name that a profile gives as its `type`. dbt's own
processes import these too, so each imports its client and its warehouse only as it needs them.
"""

import importlib
import pkgutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from kapso_cost.estimators.dbt.in_dbt.offline import Offline
from kapso_cost.estimators.dbt.target import Target

if TYPE_CHECKING:
    from kapso_cost.estimators.warehouse import Warehouse

NAMES = tuple(sorted(module.name for module in pkgutil.iter_modules(__path__)))

Fields = Mapping[str, str]
"""A target's fields as text, with each variable's default. One that has none stays a template."""


@dataclass(frozen=True, kw_only=True)
class Adapter:
    offline: type[Offline]  # stands in for its connection, inside dbt
    warehouse: "Callable[[Target], Warehouse]"  # one that logs in as dbt would
    client: str  # the module that `warehouse` needs, which is imported while dbt starts
    # How many parts of a schema's name lead to the INFORMATION_SCHEMA that lists its tables.
    catalog_parts: int
    # A database's schemas, from an open connection, where no INFORMATION_SCHEMA has them all.
    list_schemas: Callable[[Any, str], Iterable[str]] | None = None

    # For `init`.
    kind: str  # the kind of project that has the same warehouse
    query_limit: int | float  # a modest one, in that kind's unit
    is_billed: bool = False  # by the query, so that `query_limit` is left for the user to set
    key_files: Mapping[str, str] = field(default_factory=dict)  # a secret for each field's file
    logs_in_as_its_kind: Callable[[Fields], bool] = lambda _: False
    # Why a workflow cannot log in, whichever secrets it has.
    obstacles: Callable[[Fields], Iterable[str]] = lambda _: ()


def adapter_named(name: str) -> Adapter:
    if name not in NAMES:
        raise NotImplementedError(
            f"dbt's target is of the type {name}, and only {', '.join(NAMES)} can be priced"
        )
    adapter: Adapter = importlib.import_module(f"{__name__}.{name}").ADAPTER
    return adapter
