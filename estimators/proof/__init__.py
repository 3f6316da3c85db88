"""Building what a change reaches at two refs, in scratch tables, and comparing the tables.

task          one verification: price both refs, and then prove
files         a folder of SQL, as items
dbt_*         a dbt project, as items; and dbt's run of a node on scratch tables
proving       from the items of two refs to a `Proof`
reach         which items a change reaches, and which others must be built with them
rules, jinja  what building cannot show
trials        building the items at both refs, on the inputs that `thinning` makes
timing        the saving, and whether it is more than noise
findings      what two runs of an item have in common, by `comparing` and `columns`
building      one item's `statements`, with its names replaced by `reading`
scratch       the one way by which a write is ever sent
"""
