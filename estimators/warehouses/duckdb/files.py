"""How many rows the files under a DuckDB query have.

The planner goes by the first file of a glob, and where `columns=` saves it a look, it says 42.
"""

import math
import re
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from kapso_cost.estimators.toolkit import QUOTED, STRING, Sql, bracketed, items, render, word_at

_READER = re.compile(r"READ_(PARQUET|CSV\w*|(ND)?JSON\w*)|PARQUET_SCAN")
_FILE = re.compile(r"""(?i)\.(parquet|[ct]sv|(nd)?jsonl?)(\.gz|\.zst)?['"]$""")
_SAYS_COMPRESSED = re.compile(r"(?i)compression\W+(gzip|zstd)")
_SAMPLE = 1000  # rows
_COMPRESSION = 5
_ROW_AS_TEXT = {
    True: "to_json(sampled)::VARCHAR",
    False: "concat_ws(',', *COLUMNS(*))",
}


class Source(NamedTuple):
    function: str  # as the plan names it
    guess: float  # the planner's
    rows: float
    is_compressed: bool  # so that `rows` is only a guess


def reads_in(queries: Iterable[Sql]) -> Iterator[tuple[str, str]]:
    """What each read of files says after FROM, and the expression for its paths."""
    for sql in queries:
        for at, token in enumerate(sql):
            if word_at(sql, at - 1) not in ("FROM", "JOIN", ","):
                continue
            if _READER.fullmatch(token.word) and word_at(sql, at + 1) == "(":
                arguments = bracketed(sql, at + 1)
                yield render(sql[at : at + len(arguments) + 3]), render(items(arguments)[0])
            elif token.word in (STRING, QUOTED) and _FILE.search(token.text):
                yield token.text, f"'{token.text[1:-1]}'"


def count_rows(
    ask: Callable[[str], list[Any]], function: str, source: str, paths: str
) -> tuple[float, bool]:
    """The rows of some files, and whether compression makes that a guess.

    They are counted by Parquet's footers, or else by the files' sizes and first rows.
    """
    if "PARQUET" in function:
        [[rows]] = ask(f"SELECT sum(num_rows) FROM parquet_file_metadata({paths})")
        return float(rows or 0), False
    text = _ROW_AS_TEXT["JSON" in function]
    sample = f"(FROM {source} LIMIT {_SAMPLE}) AS sampled"
    [[rows, width]] = ask(
        f"SELECT count(*), avg(size) FROM (SELECT strlen({text}) + 1 AS size FROM {sample})"
    )
    if rows < _SAMPLE:
        return float(rows), False
    packed = f"if(regexp_matches(filename, '[.](gz|zst)$'), {_COMPRESSION}, 1)"
    [[size, most]] = ask(f"SELECT sum(size * {packed}), max({packed}) FROM read_blob({paths})")
    return max(float(size / width), rows), most > 1 or bool(_SAYS_COMPRESSED.search(source))


def closest(sources: Iterable[Source], function: str, guess: float) -> Source | None:
    """The source that a scan reads. A plan names no files, so go by its function and guess."""

    def distance(source: Source) -> tuple[float, float]:
        return abs(math.log((source.guess or 1) / (guess or 1))), -source.rows

    return min((each for each in sources if each.function == function), key=distance, default=None)
