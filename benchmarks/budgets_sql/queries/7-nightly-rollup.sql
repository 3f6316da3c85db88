-- Read the totals that are pre-aggregated by customer each night
SELECT region, sum(amount)
FROM customer_totals JOIN customers ON customers.id = customer_id
GROUP BY region;
