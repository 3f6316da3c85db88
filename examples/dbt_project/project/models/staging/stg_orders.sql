select id as order_id, customer_id, ordered_on, amount
from {{ source('raw', 'orders') }}
where ordered_on >= date '{{ var("first_day") }}'
