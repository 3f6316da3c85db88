select customer_id, sum(amount) as spent, rank() over (order by sum(amount) desc) as place
from {{ ref('orders') }}
group by customer_id
