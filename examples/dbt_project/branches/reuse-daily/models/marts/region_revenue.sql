select region, sum(revenue) as revenue
from {{ ref('daily_revenue') }}
group by region
