"""DuckDB. Start at `engine`."""
