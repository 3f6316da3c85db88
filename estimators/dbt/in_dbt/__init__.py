"""All that leans on dbt's private classes. It runs in dbt's own processes."""

ADAPTERS = ("bigquery", "duckdb", "postgres", "snowflake")
