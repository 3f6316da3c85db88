select customer_id, avg(days) as days_between_orders
from {{ ref('order_gaps') }}
group by customer_id
