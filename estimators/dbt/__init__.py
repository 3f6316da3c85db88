"""dbt as a source of statements, which any SQL engine can price."""
