"""The code that runs in dbt's own processes, and leans on its private classes."""
