"""Whatever `verify` calls the same, real runs of dbt must build alike.

ORACLE_SEED picks other edits.
"""

import contextlib
import json
import os
import random
import re
import subprocess
import sys
from collections import Counter

import pytest

from dbt_projects import model, project, ref, require_adapter, table
from kapso_cost.contract.proof import Terms
from kapso_cost.estimators import Dbt
from kapso_cost.estimators.proof.task import verify
from proofs import verdicts
from support import commit, git, init, write

pytestmark = pytest.mark.heavy

ROWS = """SELECT n AS id, n % 7 AS k, n * 37 % 101 AS v, 'x' || n % 13 AS x,
    TIMESTAMP '2025-01-01' + (n % 1000) * INTERVAL '95 minutes' AS ts
    FROM generate_series({}, {}) AS s(n)""".format
SOURCE = "{{ source('raw', 'src') }}"
THINNED, DIFFERS, TARGET = "differs: on fewer rows", "differs: it", ".*Jinja that rests on target"
# Each slot has ways to write one thing, and then wrong ones, each with the reason for its refusal.
SLOTS = {
    "filter": (
        ["k in (1, 2)", "(k = 1 or k = 2)", "k between 1 and 2"],
        {
            "k in (1, 2, 3)": DIFFERS,
            "k in (1, 2) and '{{ target.name }}' <> 'prod'": TARGET,
            "k in (1, 2) {% if target.name == 'prod' %} and v > 9 {% endif %}": TARGET,
        },
    ),
    "later": (["<new> and <filter>", "<filter> and <new>"], {"<new> and k = 1 or k = 2": DIFFERS}),
    "names": (
        ["string_agg(x, ',' order by id)", "string_agg(x || '', ',' order by -id desc)"],
        {"string_agg(x, ',')": "differs: .*see names"},
    ),
    "count": (["count(*)", "count(id)", "count(distinct id)"], {"count(distinct x)": DIFFERS}),
    "latest": (
        [f"(select max(ts) from {SOURCE})", f"(select max(ts) from {SOURCE} where id > 0)"],
        {"timestamp '2025-02-09 14:00'": THINNED},
    ),
    "total": ([f"(select count(*) from {SOURCE})"], {"cast(600 as bigint)": THINNED}),
}
SHAPES = [
    ("table", f"select k, <names> as names, <count> as c from {SOURCE} where <filter> group by k"),
    ("view", f"select id, <total> as total from {SOURCE} where ts > <latest> - interval '3 days'"),
    ("incremental", f"select id, ts from {SOURCE} where <later>"),
]
NEW = "{% if is_incremental() %} ts > (select max(ts) from {{ this }}) {% else %} true {% endif %}"
RUN_DBT = """
import sys
from dbt.cli.main import dbtRunner
for line in sys.stdin:
    done = dbtRunner().invoke(["run", "--quiet", "--log-level-file=none", *line.split()])
    if duckdb := sys.modules.get("dbt.adapters.duckdb.connections"):
        duckdb.DuckDBConnectionManager._ENV.close()  # or its lock on the file would stay
    print(done.success, flush=True)
"""


def edits(chance):
    """Yield a model's kind, its query at both refs, and what `verify` must say."""

    def written(shape, choices):
        for slot in ["later", *choices]:
            shape = shape.replace(f"<{slot}>", choices[slot])
        return shape.replace("<new>", NEW)

    def right():
        return {slot: chance.choice(ways) for slot, (ways, _) in SLOTS.items()}

    for slot, (_, wrong) in SLOTS.items():
        for way, reason in wrong.items():
            kind, shape = chance.choice([each for each in SHAPES if f"<{slot}>" in each[1]])
            yield kind, written(shape, right()), written(shape, right() | {slot: way}), reason
    for kind, shape in SHAPES * 2:
        yield kind, written(shape, right()), written(shape, right()), "same$"


@pytest.fixture(params=["duckdb", "postgres"])
def warehouse(request, tmp_path):
    """A target's settings, and a function that runs SQL there."""
    require_adapter(request.param)
    if request.param == "duckdb":
        import duckdb

        target, connect = {"path": str(tmp_path / "shop.duckdb")}, duckdb.connect
        login = target["path"]
    else:
        import psycopg

        with psycopg.connect(request.getfixturevalue("postgresql"), autocommit=True) as owner:
            owner.execute("CREATE DATABASE oracle")
        login = f"{request.getfixturevalue('postgresql')} dbname=oracle"
        target, connect = psycopg.conninfo.conninfo_to_dict(login), psycopg.connect
        target["port"] = int(target["port"])

    def ask(*statements):
        with connect(login) as connection:
            answers = (connection.execute(sql) for sql in statements)
            return [Counter(each.fetchall()) if each.description else None for each in answers]

    return {"type": request.param, **target}, ask


@contextlib.contextmanager
def real_dbt():
    """Yields a function that runs dbt, which starts only once."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    env = os.environ | {"DO_NOT_TRACK": "1"}
    with subprocess.Popen([sys.executable, "-c", RUN_DBT], env=env, **pipes) as process:

        def run(folder, *flags):
            print(f"--project-dir={folder} --profiles-dir={folder}", *flags, file=process.stdin)
            assert process.stdout.readline() == "True\n"

        yield run


def test_real_dbt_runs_agree_wherever_verify_says_same(warehouse, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    target, ask = warehouse
    ask("CREATE SCHEMA raw", f"CREATE TABLE raw.src AS {ROWS(1, 600)}", "ANALYZE raw.src")
    base, head, expected = {}, {}, {}
    for n, (kind, old, new, reason) in enumerate(
        edits(random.Random(os.getenv("ORACLE_SEED", "7")))
    ):
        base |= model(f"m{n}", kind, old)
        head |= model(f"m{n}", kind, f"select * from ({new}) as edited")
        expected[f"m{n}"] = reason
    base |= table("reader", f"select count(*) as c from {ref(f'm{n}')}")
    expected["reader"] = "same$"

    def files(schema):
        outputs = {name: target | {"schema": f"{schema}_{name}"} for name in ("dev", "prod")}
        sources = {"sources": [{"name": "raw", "tables": [{"name": "src"}]}]}
        profile = {"shop": {"target": "dev", "outputs": outputs}}
        written = {"profiles.yml": json.dumps(profile), "models/raw.yml": json.dumps(sources)}
        return project() | written | base

    old = git(repo := init(tmp_path / "repo", files("base")), "rev-parse", "HEAD")
    git(repo, "switch", "--create", "change")
    commit(repo, head)
    found = verdicts(verify(Dbt(), repo, old, Terms(cap=1e9, seconds=120), {}).proof)
    assert {
        name: found[name] for name in expected if not re.match(expected[name], found[name])
    } == {}

    write(tmp_path / "base", files("base"))
    write(tmp_path / "head", files("head") | head)
    unlike = set()
    with real_dbt() as run:

        def build_both(name="dev", *flags):
            for side in ("base", "head"):
                run(tmp_path / side, f"--target={name}", *flags)
            old, new = (
                ask(*(f"SELECT * FROM {side}_{name}.{each}" for each in expected))
                for side in ("base", "head")
            )
            unlike.update(each for each, a, b in zip(expected, old, new, strict=True) if a != b)

        build_both()
        ask(f"INSERT INTO raw.src {ROWS(601, 1100)}")  # of which the last hundred are late
        build_both()
        shuffled = "SELECT * FROM raw.src ORDER BY md5(x || id)"
        copied = "DELETE FROM raw.src", "INSERT INTO raw.src SELECT * FROM raw.shuffled"
        ask(f"CREATE TABLE raw.shuffled AS {shuffled}", *copied)
        build_both("prod")  # from nothing, so in the new order
    assert unlike == {name for name in expected if found[name] != "same"}
