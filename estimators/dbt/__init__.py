"""dbt as a source of statements, which any SQL engine can price.

    estimator   `Dbt`, which holds the settings
    pricer      prices what a rehearsal sent. With a history: forecast, history, run_results
        |
    rehearsal   the nodes in order: which have changed, and what their readers see
        |
    runners     one ref's project, and the recordings of `built_from` (cache)
      |     |
      |    node_run   follows a node's writes, and answers its questions (queries, catalog)
      |
    process ---- a socket ---- in_dbt/   dbt itself, with an adapter that has no connection

`refs` sets all that up, with `packages` and `login`. `adapters/` has a record for each adapter.
"""
