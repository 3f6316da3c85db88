"""All that a warehouse is written with. The built-in ones import nothing else of ours."""

from kapso_cost.contract.errors import CannotPriceError
from kapso_cost.contract.text import one_line
from kapso_cost.estimators.base import reachable, require_extra
from kapso_cost.estimators.interface import (
    AccessDenied,
    Name,
    Plan,
    Relation,
    Rows,
    Statement,
    Traits,
    UnreadableFile,
    UnsafeCall,
    refuse_to_run,
)
from kapso_cost.estimators.sql.planning.items import TIB, total
from kapso_cost.estimators.sql.planning.stand_ins import OPENED, STAND_IN
from kapso_cost.estimators.sql.reading.calls import calls_in, reads_under
from kapso_cost.estimators.sql.reading.creates import as_create, as_index, without_references
from kapso_cost.estimators.sql.reading.names import column_name, end_of_name, name_of, quoted
from kapso_cost.estimators.sql.reading.tokens import (
    QUOTED,
    STRING,
    Sql,
    bare,
    bracketed,
    compose,
    contents,
    find,
    items,
    lex,
    literal,
    outline,
    render,
    verbatim,
    word_at,
)
from kapso_cost.estimators.sql.reading.writes import as_write, work_of
from kapso_cost.estimators.warehouse import Warehouse

__all__ = [  # noqa: RUF022
    # The interface
    "Warehouse", "Traits", "Statement", "Plan", "Relation", "Rows", "Name", "require_extra",
    # Errors, and the check before a run
    "CannotPriceError", "AccessDenied", "UnsafeCall", "UnreadableFile", "one_line",
    "reachable", "reads_under", "calls_in", "refuse_to_run",
    # Tokens
    "Sql", "STRING", "QUOTED", "lex", "render", "bare", "outline", "contents",
    "find", "items", "bracketed", "word_at", "compose", "verbatim", "literal",
    # Names and statements
    "name_of", "column_name", "end_of_name", "quoted",
    "as_write", "work_of", "as_create", "as_index", "without_references",
    # Figures, and the aliases of what stands for a new table
    "TIB", "total", "STAND_IN", "OPENED",
]  # fmt: skip
