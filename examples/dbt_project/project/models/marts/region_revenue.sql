select distinct region, sum(amount) over (partition by region) as revenue
from {{ ref('orders') }}
