-- Take the last month as typical of the year
SELECT region, sum(amount) * 365 / 31
FROM orders JOIN customers ON customers.id = customer_id
WHERE day >= 334
GROUP BY region;
