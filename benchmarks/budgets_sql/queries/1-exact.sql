-- Join every order to its customer
SELECT region, sum(amount)
FROM orders JOIN customers ON customers.id = customer_id
GROUP BY region;
