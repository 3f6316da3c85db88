"""What a proof may spend, how large its input may be, and what it calls a saving."""

import random
from collections import Counter
from dataclasses import replace

import pytest

from clouds import GIB, TIB
from kapso_cost.compare import proofs
from kapso_cost.estimators import BigQuery, DuckDB, PostgreSQL
from kapso_cost.estimators.proof import timing
from proofs import measured, statuses, verdict, verify

ROWS, SAME, FEWER = (f"SELECT n, kind FROM small.t WHERE n > {n}" for n in (0, -1, 1))


@pytest.mark.parametrize("ours", [SAME, FEWER])
def test_the_cap_that_is_named_does_cover_the_proof(estimator, ours):
    engine = replace(estimator, rate=0.1)
    over = verify(engine, ROWS, ours, cap=0)
    assert (statuses(over), over.spent) == ({"query.sql": "not run"}, 0)
    said = proofs.summary(over)
    assert "The most is asked for query.sql" in said
    proof = verify(engine, ROWS, ours, cap=float(said.split("A cap of ")[1].split()[0]))
    assert statuses(proof) == {"query.sql": "same" if ours == SAME else "differs"}
    assert proof.measured + proof.base_measured < proof.spent <= proof.cap


def test_a_statement_that_no_plan_foresees_is_stopped_by_the_cap(estimator):
    endless = (
        "WITH RECURSIVE r(n) AS (SELECT 1 UNION ALL SELECT n % 5 + 1 FROM r) "
        "SELECT CAST(max(n) AS BIGINT) AS m FROM r"
    )
    base = "SELECT max(n) AS m FROM small.t"
    cap = verify(estimator, base, endless, cap=0).price
    proof = verify(estimator, base, endless, cap=cap)
    assert (statuses(proof), proof.spent) == ({"query.sql": "not run"}, cap)
    assert "used up the cap" in proof.notes[0]
    assert proof.priced > 0


@pytest.mark.heavy
def test_a_thousand_columns_are_compared(estimator):
    kinds = ("n + {}", "'x' || (n + {})", "CAST(n AS FLOAT8) / 3 + {}")
    columns = ", ".join(
        f"{kinds[n % 3].format(n) if n < 300 else 'CAST(kind AS INT)'} AS c{n}" for n in range(1000)
    )
    wide = f"SELECT {columns} FROM small.t"
    assert verdict(estimator, wide, f"{wide} WHERE n > 0") == "same"
    other = wide.replace("CAST(kind AS INT) AS c777", "CAST(kind % 9 AS INT) AS c777")
    assert verdict(estimator, wide, other) == "differs: it differs in 10 of 100 rows: see c777"


@pytest.mark.heavy
@pytest.mark.parametrize("kind", ["TABLE", "VIEW"])
def test_the_sql_for_diamonds_grows_in_step_with_their_files(duckdb_file, monkeypatch, kind):
    sent, write = [], DuckDB.write
    monkeypatch.setattr(DuckDB, "write", lambda *given: sent.append(given[2].sql) or write(*given))
    base = {"0.sql": f"CREATE {kind} d0 AS {ROWS}"}
    for n in range(12):
        base[f"{n}l.sql"] = f"CREATE {kind} l{n} AS FROM d{n} WHERE n % 2 = 0"
        base[f"{n}r.sql"] = f"CREATE {kind} r{n} AS FROM d{n} WHERE n % 2 = 1"
        base[f"{n + 1}.sql"] = f"CREATE {kind} d{n + 1} AS FROM l{n} UNION ALL FROM r{n}"
    proof = verify(
        DuckDB(duckdb_file), base, {"0.sql": f"CREATE {kind} d0 AS {FEWER}"}, show_rows=False
    )
    assert Counter(statuses(proof).values()) == {"differs": 25, "same": 12}
    assert sum(map(len, sent)) < 37 * 10_000


@pytest.mark.heavy
def test_a_saving_is_of_time_and_not_of_rows(duckdb_file):
    quick = "SELECT kind, count(*) AS c FROM t WHERE n + 0 > 0 GROUP BY kind"
    slow = quick.replace("n + 0 > 0", f"{'md5(' * 12}n::TEXT{')' * 12} > ''")
    engine = DuckDB(duckdb_file)
    saved, lost = verify(engine, slow, quick), verify(engine, quick, slow)
    assert (saved.saving > 0.5, lost.saving < -1) == (True, True)
    assert 0.5 < saved.measured / saved.base_measured < 2
    assert "less." in proofs.summary(saved)


def test_noise_is_no_saving():
    chance = random.Random(3)

    def times(rounds):
        return [0.1 * chance.lognormvariate(0, 0.1) for _ in range(rounds)]

    claims = [timing.saving(times(n), times(n)) for n in (1, 3, 7) for _ in range(300)]
    assert sum(claim is not None for claim in claims) < 9
    assert timing.saving(times(3), [time / 2 for time in times(3)]) == pytest.approx(0.5, abs=0.1)


def test_postgresql_measures_what_a_scan_discards_and_not_what_a_limit_spares(postgresql):
    import psycopg

    with psycopg.connect(postgresql) as connection:
        connection.execute("CREATE SCHEMA keyed; CREATE TABLE keyed.t AS TABLE t")
        connection.execute("CREATE INDEX ON keyed.t (n); ANALYZE keyed.t")
    engine = PostgreSQL(postgresql)
    whole = measured(engine, "SELECT n FROM keyed.t WHERE kind + n = -1")
    by_index = measured(engine, "SELECT n FROM keyed.t WHERE kind % 10 > 9 ORDER BY n LIMIT 1")
    assert 0.5 < by_index / whole < 2
    assert measured(engine, "SELECT n FROM keyed.t LIMIT 10") < whole / 100


def test_bigquery_is_priced_first_and_then_held_to_a_ceiling_with_no_cache(bigquery):
    engine, ours = BigQuery(client=bigquery.client, rate=1), "SELECT id + 0 AS id FROM users"
    assert verify(engine, "SELECT id FROM users", ours, cap=0.001).over_cap
    assert not bigquery.ran()
    proof = verify(engine, "SELECT id FROM users", ours, cap=1)
    assert (proof.same_results, proof.measured, proof.saving) == (True, GIB / TIB, None)
    _, *ran, end = (job["configuration"]["query"] for job in bigquery.ran())
    ceilings = [int(job["maximumBytesBilled"]) for job in ran]
    assert ceilings[:3] == [TIB - n * GIB for n in range(3)]
    assert not any(job["useQueryCache"] for job in ran)
    assert end["query"] == "CALL BQ.ABORT_SESSION()"
