name: shop
profile: shop

vars:
  first_day: "2025-10-01"

models:
  shop:
    staging:
      +materialized: view
    marts:
      +materialized: table
