select
    customer_id,
    ordered_on - lag(ordered_on) over (partition by customer_id order by ordered_on) as days
from {{ ref('orders') }}
