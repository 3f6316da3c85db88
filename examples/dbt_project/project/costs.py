from kapso_cost.estimators import Dbt

# An hour is priced as one of a large warehouse: 16 credits, at 3 usd each.
estimate = Dbt(history="dbt-history", cost_per_hour=48, unit="usd")
