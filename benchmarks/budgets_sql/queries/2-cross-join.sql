-- Join orders to customers, but forget the condition
SELECT region, sum(amount)
FROM orders, customers
GROUP BY region;
