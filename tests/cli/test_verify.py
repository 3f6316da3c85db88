import json
import os

import pytest

from kapso_cost import EstimatorTimeoutError
from kapso_cost.compare import verify_refs
from kapso_cost.estimators import DuckDB
from support import branch, git, init, snapshot, write

pytestmark = pytest.mark.heavy

BASE = "SELECT name, count(*) AS n FROM (SELECT DISTINCT id, name FROM people) GROUP BY name"
RIGHT = "SELECT name, count(*) AS n FROM people GROUP BY name"
COSTS = """
    import os
    from kapso_cost import isolated
    from kapso_cost.campaign import calibrated
    from kapso_cost.estimators import DuckDB

    estimate = DuckDB(os.environ.get("SHOP", "shop.duckdb"), unit="rows")
    inner = isolated("costs.estimate", env={"SHOP": "other.duckdb"}, paths=["query.sql"])
    wrapped = calibrated(inner)

    def hidden(context):
        return estimate(context)
"""


@pytest.fixture
def shop(tmp_path, cli, monkeypatch):
    duckdb = pytest.importorskip("duckdb")
    files = {"query.sql": BASE, "costs.py": COSTS, ".gitignore": "*.duckdb\n__pycache__"}
    folder = init(tmp_path / "shop", files)
    branch(folder, "right", {"query.sql": RIGHT})
    branch(folder, "wrong", {"query.sql": RIGHT.replace("people", "people WHERE id < 999")})
    for name, rows in (("shop", 1000), ("other", 10)):
        with duckdb.connect(folder / f"{name}.duckdb") as connection:
            connection.execute(f"""CREATE TABLE people AS SELECT range AS id,
                '@secret' || chr(27) || range % 2 AS name FROM range({rows})""")
    monkeypatch.chdir(folder)
    return folder


def verify(cli, *flags, estimator="costs.estimate"):
    return cli("verify", estimator, "--base=main", "--cap=1e6", *flags)


def test_a_saving_is_proved_and_nothing_is_written(cli, shop):
    before = snapshot(shop, skip=["__pycache__"])
    done = verify(cli, "--ref=right", "--json")
    [line] = done.out.splitlines()
    found = json.loads(line)
    assert (done.code, found["same_results"], found["unit"]) == (0, True, "rows")
    assert "saving" in found
    assert 0 < found["measured"] < found["base_measured"] < found["spent"]
    assert [(i["name"], i["status"], i["rows"]) for i in found["items"]] == [
        ("query.sql", "same", 2)
    ]
    assert snapshot(shop, skip=["__pycache__"]) == before


def test_rows_reach_a_terminal_as_text_and_the_rest_only_by_a_setting(cli, shop):
    plain = verify(cli, "--ref=wrong")
    assert plain.code == 1
    assert "query.sql: it differs in 1 of 2 rows: see n\n" in plain.out
    assert "  - name='@secret\\x1b1', n=500\n" in plain.out
    done = verify(cli, "--ref=wrong", "--json")
    assert (done.code, "differs" in done.out, "secret" in done.out) == (1, True, False)
    settings = 'estimator = "costs.estimate"\n[verify]\ncap = 1e6\nbase = "main"\nshow-rows = true'
    write(shop, {"kapso-cost.toml": settings})
    comment = cli("verify", "--ref=wrong", "--markdown").out
    assert comment.startswith("**The results differ.** The change reaches 1 item: 1 different.")
    assert "  - `+ name='@secret\\x1b1', n=499`" in comment
    assert "The total is" in comment


def test_the_cap_is_required_and_over_it_nothing_runs(cli, shop):
    missing = cli("verify", "costs.estimate", "--base=main", "--ref=right")
    assert (missing.code, "--cap" in missing.err) == (2, True)
    done = verify(cli, "--ref=right", "--cap=10")
    assert done.code == 1
    assert "over the cap of 10 rows, so nothing was built. A cap of" in done.out


def test_the_working_copy_is_verified_and_a_ref_with_nothing_left_differs(cli, shop):
    write(shop, {"query.sql": RIGHT})
    done = verify(cli, "--uncommitted")
    assert (done.code, done.out[:13]) == (0, "Same results.")
    assert "covers today's data" in done.out
    git(shop, "rm", "--force", "query.sql")
    done = verify(cli, "--uncommitted")
    assert (done.code, "query.sql: it is deleted" in done.out) == (1, True)


def test_an_intended_difference_is_accepted_by_a_flag_or_a_setting(cli, shop):
    done = verify(cli, "--ref=wrong", "--accept=other", "--accept=q*.sql", "--json")
    assert (done.code, json.loads(done.out)["items"][0]["status"]) == (0, "accepted")
    write(shop, {"kapso-cost.toml": '[verify]\naccept = ["query.sql"]\nappend-only = true'})
    assert verify(cli, "--ref=wrong").out.startswith(
        "Same results, apart from the accepted differences."
    )


def test_a_typo_is_the_estimators_error_and_no_proof(cli, shop):
    write(shop, {"query.sql": RIGHT.replace("people", "peple")})
    done = verify(cli, "--uncommitted", "--json")
    assert (done.code, json.loads(done.out)["same_results"]) == (3, False)
    assert "peple" in done.err


def test_wrappers_keep_their_options_and_a_function_hides_its_engine(cli, shop):
    branch(shop, "more", {"query.sql": f"{BASE} HAVING n < 6", "unseen.sql": "DELETE FROM people"})
    found = json.loads(verify(cli, "--ref=more", "--json", estimator="costs.wrapped").out)
    assert [(item["name"], item["status"]) for item in found["items"]] == [("query.sql", "same")]
    done = verify(cli, "--ref=right", estimator="costs.hidden")
    assert (done.code, "only a SQL estimator or Dbt can verify" in done.err) == (3, True)


def test_the_function_gives_a_comparison_with_its_proof(shop):
    engine = DuckDB(os.path.abspath("shop.duckdb"))
    wrong = verify_refs(engine, base="main", ref="wrong", cap=1e6)
    [item] = wrong.proof.items
    assert (wrong.verdict, item.columns, item.sample) == ("refused", ("n",), ())
    assert wrong.total.rise < 0
    assert verify_refs(engine, base="main", ref="wrong", cap=1e6, accept="*").verdict == "passed"
    late = verify_refs(engine, base="main", ref="right", cap=1e6, deadline=0.01)
    assert (late.verdict, late.proof, type(late.error)) == (
        "unchecked",
        None,
        EstimatorTimeoutError,
    )
    assert late.markdown.startswith("**Not verified.**")
    slow = verify_refs(engine, base="main", ref="right", cap=1e6, timeout=0.001)
    assert "pricing a ref took over 0.001 s" in str(slow.error)
    with pytest.raises(ValueError, match="cap must be a number"):
        verify_refs(engine, base="main", cap=None)
