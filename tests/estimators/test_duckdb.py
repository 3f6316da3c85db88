import subprocess
import sys

import pytest

from kapso_cost.campaign import read_campaign
from kapso_cost.estimators import DuckDB
from support import ROOT


@pytest.mark.parametrize(
    ("sql", "least", "most"),
    [
        ("FROM t", 100_000, 100_000),
        ("FROM t WHERE n % 2 = 0", 100_000, 200_000),
        ("FROM t, kinds", 5_100_050, 5_100_050),
        ("FROM t, kinds WHERE (n + id) % 7 = 0", 5_100_050, 5_400_000),
        ("SELECT n FROM t UNION ALL FROM kinds", 200_100, 200_100),
        ("FROM t TABLESAMPLE 10% (bernoulli)", 110_000, 110_000),
        ("FROM t TABLESAMPLE 10% (system)", 10_000, 10_000),
        ("SELECT sum(n + id) FROM (FROM t, kinds) USING SAMPLE 1%", 5_100_050, 11_000_000),
        ("WITH c AS MATERIALIZED (FROM t) FROM c USING SAMPLE 10%", 210_000, 320_000),
        ("SELECT 1", 2, 2),
        ("FROM t WHERE false", 0, 0),
    ],
)
def test_a_gap_in_the_plan_is_not_zero(duckdb_file, price, sql, least, most):
    assert least <= price(DuckDB(duckdb_file), sql).amount <= most


def test_a_gap_that_cannot_be_filled_is_an_error(duckdb_file, price):
    with pytest.raises(ValueError, match="does not say how many rows RANGE gives"):
        price(DuckDB(duckdb_file), "FROM range(1000000000) USING SAMPLE 5%")


def test_a_query_is_planned_and_not_run(duckdb_file, price):
    before = duckdb_file.read_bytes()
    assert price(DuckDB(duckdb_file), "SELECT error('ran ' || n) FROM t").amount
    assert duckdb_file.read_bytes() == before


def test_a_query_cannot_read_other_files(duckdb_file, price, tmp_path):
    (tmp_path / "private.csv").write_text("secret\n1\n")
    with pytest.raises(ValueError, match="disabled"):
        price(DuckDB(duckdb_file), f"FROM '{tmp_path}/private.csv'")


def test_a_missing_database_is_not_created(duckdb_file, price, tmp_path):
    with pytest.raises(Exception, match="does not exist"):
        price(DuckDB(tmp_path / "absent.duckdb"), "SELECT 1")
    assert not (tmp_path / "absent.duckdb").exists()


@pytest.mark.heavy
@pytest.mark.usefixtures("duckdb_file")
def test_the_example_refuses_the_cross_join_without_running_it(tmp_path):
    demo = [sys.executable, ROOT / "examples/sql_campaign/demo.py", tmp_path / "demo"]
    shown = subprocess.run(demo, check=True, stdout=subprocess.PIPE, text=True).stdout
    campaign = read_campaign(tmp_path / "demo")
    nodes = {node.branch_name: node for node in campaign.nodes}
    refused = nodes.pop("cross-join")
    assert refused.cost_refusal.reason == "cap_per_candidate"
    assert not list(tmp_path.glob(f"demo/.kapso/*/{refused.node_id}.*"))
    assert (len(nodes), nodes["exact"].score, campaign.best) == (7, 1, nodes["nightly-rollup"])
    assert all(1 / 5 < n.measured_cost.amount / n.estimated_cost.amount < 5 for n in nodes.values())
    assert "Pareto front" in shown
    assert (tmp_path / "demo/report.html").exists()
