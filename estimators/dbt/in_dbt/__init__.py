"""All that leans on dbt's private classes. It runs in dbt's own processes."""

VERSIONS = ("1.11",)  # of dbt-core
ADAPTERS = ("bigquery", "duckdb", "postgres", "snowflake")
