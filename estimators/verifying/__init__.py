"""Running what a change reaches at two refs, and comparing the rows inside the warehouse.

SQL files --+                 pairing            planning               proving
            +--> two projects -------> the items --------> every query, -------> a Proof
dbt --------+                          reached             with its price
"""
