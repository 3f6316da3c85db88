"""PostgreSQL. Start at `engine`."""
