-- Scale up a sample of one row in ten
SELECT region, sum(amount) * 10
FROM orders TABLESAMPLE 10% (bernoulli, 1) JOIN customers ON customers.id = customer_id
GROUP BY region;
