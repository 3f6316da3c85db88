"""The shortcuts that dbt is given change nothing that it would send."""

from types import SimpleNamespace

import pytest

from kapso_cost.estimators.dbt.in_dbt import shortcuts


@pytest.mark.parametrize(
    "sql",
    [
        "\n-- with a comment\n/* with * another */ WITH a as (select 1) select * from a",
        "with recursive a as (select 1) select * from a",
        'with recursive "a" as (select 1) select * from "a"',
        "with -- why\n a as (select 1) select * from a",
        'with "a" as (select 1) select * from "a"',
        "/* first */ select 1 -- last",
        "select * from (with a as (select 1) select * from a) as b",
        "select now()::timestamp with time zone",
        "(select 1) union all (select 2)",
        "select 1; select 2",
    ],
)
def test_ctes_go_where_dbt_puts_them(sql, monkeypatch):
    compilation = pytest.importorskip("dbt.compilation")
    ctes, usual = [SimpleNamespace(sql="x as (select 2)")], compilation.inject_ctes_into_sql
    monkeypatch.setattr(compilation, "inject_ctes_into_sql", usual)  # to be restored
    shortcuts._parse_only_the_head_for_ctes()
    assert compilation.inject_ctes_into_sql(sql, ctes) == usual(sql, ctes)
