select ordered_on, region, sum(amount) as revenue
from {{ ref('orders') }}
group by ordered_on, region
