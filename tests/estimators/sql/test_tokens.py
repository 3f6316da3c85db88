import random

import pytest

from kapso_cost.estimators.sql.reading.splitting import split
from kapso_cost.estimators.sql.reading.tokens import render
from kapso_cost.estimators.warehouses.duckdb.database import TRAITS

VALUES = ["1.5e3", "'a;''b'", r"E'c\';'", "$$;'$$", "$x$ $$; $x$", "$1", "'é;'::text", '"d;""e"']
GAPS = [" ", "\n\t", " -- f; 'g\n", " /* h; /* i' */ ; */ ", " /*+ j; */ "]


def test_scripts_are_cut_where_duckdb_cuts_them_and_keep_their_text():
    duckdb, rng = pytest.importorskip("duckdb"), random.Random(0)
    pytest.importorskip("sqlglot")

    def statement():
        values = (rng.choice(GAPS) + value for value in rng.sample(VALUES, rng.randint(1, 4)))
        return f"select{','.join(values)} order{rng.choice(GAPS)}by 1"

    for _ in range(200):
        statements = [statement() for _ in range(rng.randint(1, 4))]
        script = ";\n".join(statements)
        assert len(duckdb.extract_statements(script)) == len(statements)
        assert [render(sql) for _, sql in split(script, TRAITS)] == statements
