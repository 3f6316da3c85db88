-- Add up each customer's orders before the join
WITH totals AS (SELECT customer_id, sum(amount) AS amount FROM orders GROUP BY customer_id)
SELECT region, sum(amount)
FROM totals JOIN customers ON customers.id = customer_id
GROUP BY region;
