"""For people who have an account. Each is skipped unless its variable is set, and only plans."""

import os

import pytest

from kapso_cost.estimators import BigQuery, Snowflake


def opted_in(variable):
    return os.environ.get(variable) or pytest.skip(f"{variable} is not set")


def test_bigquery(price):
    estimator = BigQuery(opted_in("KAPSO_COST_BIGQUERY_PROJECT"), params={"word": "cost"})
    sql = "SELECT corpus FROM `bigquery-public-data.samples.shakespeare` WHERE word = @word"
    assert price(estimator, sql).metadata["bytes_billed"] == {"query.sql": 10 * 2**20}


def test_snowflake(price):
    estimator = Snowflake(opted_in("KAPSO_COST_SNOWFLAKE_CONNECTION"), rate=1)
    sql = "SELECT sum(o_totalprice) FROM snowflake_sample_data.tpch_sf{}.orders WHERE o_custkey > 5"
    assert 0 < price(estimator, sql.format(1)).amount < price(estimator, sql.format(10)).amount
