-- Scale up a sample of one block in twenty
SELECT region, sum(amount) * 20
FROM orders TABLESAMPLE 5% (system, 1) JOIN customers ON customers.id = customer_id
GROUP BY region;
