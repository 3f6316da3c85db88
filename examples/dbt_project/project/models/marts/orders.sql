select order_id, customer_id, region, ordered_on, amount
from {{ ref('stg_orders') }}
join {{ ref('stg_customers') }} using (customer_id)
