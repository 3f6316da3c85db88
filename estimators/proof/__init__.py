"""Building what a change reaches at two refs, in scratch tables, and comparing the tables.

    files --+                  reach             trials              verdicts
            +--> two projects -------> a change --------> findings ----------> a Proof
    nodes --+    of items                           |     and timing      |
                                                    |                   rules, dbt_rules, jinja:
         building    one item's statements, with    |                   what building cannot show
         reading     scratch tables for its names   |
         thinning    the inputs of the earlier trial
         comparing   two tables, inside the warehouse
         scratch     the one way by which a write is ever sent

Start at `task.py`.
"""
