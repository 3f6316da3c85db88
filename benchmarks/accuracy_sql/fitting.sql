-- name: sum one
SELECT sum(quantity) FROM items;
-- name: sum four
SELECT sum(quantity), sum(discount), max(product_id), min(order_id) FROM items;
-- name: sum small
SELECT max(joined_on), sum(region_id) FROM customers;
-- name: sum tiny
SELECT sum(price) FROM products;
-- name: copy narrow
SELECT id, quantity FROM items;
-- name: copy wide
SELECT * FROM visits;
-- name: copy small
SELECT * FROM customers;
-- name: filter number
SELECT sum(discount) FROM items WHERE product_id < 500;
-- name: filter range
SELECT sum(seconds) FROM visits WHERE seen_at < TIMESTAMP '2025-02-01';
-- name: filter expression
SELECT count(*) FROM items WHERE (id + product_id) % 7 = 0;
-- name: filter text
SELECT sum(total) FROM orders WHERE status <> 'sent';
-- name: filter pattern
SELECT id FROM visits WHERE url LIKE '%1_2%f';
-- name: filter pattern small
SELECT id FROM customers WHERE email LIKE '%a%shop1%';
-- name: arithmetic
SELECT quantity * discount + 1, product_id * 3 - id FROM items;
-- name: dates
SELECT date_trunc('week', seen_at), extract(hour FROM seen_at) FROM visits;
-- name: text
SELECT upper(url), substr(url, 3, 9) FROM visits;
-- name: text small
SELECT replace(email, '.', '-') || '!' FROM customers;
-- name: hashes
SELECT max(md5(url)) FROM visits;
-- name: patterns
SELECT regexp_replace(status, '[aeiou]+', '') FROM orders;
-- name: few groups
SELECT quantity, sum(discount), count(*) FROM items GROUP BY 1;
-- name: some groups
SELECT product_id, avg(quantity) FROM items GROUP BY 1;
-- name: many groups
SELECT customer_id, sum(seconds), min(seen_at) FROM visits GROUP BY 1;
-- name: most groups
SELECT order_id, product_id, sum(discount) FROM items GROUP BY 1, 2;
-- name: text groups
SELECT email, count(*) FROM customers GROUP BY 1;
-- name: computed groups
SELECT extract(month FROM seen_at), seconds % 10, count(*) FROM visits GROUP BY 1, 2;
-- name: two small keys
SELECT status, ordered_on, avg(total) FROM orders GROUP BY 1, 2;
-- name: distinct rows
SELECT DISTINCT url, seconds FROM visits;
-- name: distinct count
SELECT count(DISTINCT total) FROM orders;
-- name: distinct per group
SELECT quantity, count(DISTINCT order_id) FROM items GROUP BY 1;
-- name: quantile
SELECT percentile_disc(0.9) WITHIN GROUP (ORDER BY seconds) FROM visits;
-- name: lists
SELECT product_id, array_agg(order_id ORDER BY discount) FROM items GROUP BY 1;
-- name: sort numbers
SELECT id FROM items ORDER BY product_id, discount;
-- name: sort wide
SELECT * FROM visits ORDER BY seconds;
-- name: sort text
SELECT * FROM customers ORDER BY email;
-- name: sort one
SELECT total FROM orders ORDER BY 1;
-- name: top
SELECT id, seconds FROM visits ORDER BY customer_id, seconds LIMIT 10;
-- name: join tiny
SELECT sum(zone) FROM customers c JOIN regions r ON r.id = c.region_id;
-- name: join small
SELECT max(price + quantity) FROM items i JOIN products p ON p.id = i.product_id;
-- name: join medium
SELECT max(joined_on), sum(seconds) FROM visits v JOIN customers c ON c.id = v.customer_id;
-- name: join large
SELECT sum(total * quantity) FROM items i JOIN orders o ON o.id = i.order_id;
-- name: join equals
SELECT url, quantity FROM items JOIN visits USING (id);
-- name: join outer
SELECT email, url FROM customers c LEFT JOIN visits v ON v.customer_id = c.id;
-- name: join multiplies
SELECT sum(a.total - b.total) FROM orders a JOIN orders b USING (customer_id);
-- name: join filtered
SELECT count(*) FROM visits v JOIN customers c ON c.id = v.customer_id WHERE region_id = 3;
-- name: semi join
SELECT count(*) FROM orders o WHERE EXISTS (SELECT 1 FROM items WHERE order_id = o.id AND quantity = 9);
-- name: join and group
SELECT region_id, count(*), avg(seconds) FROM visits v JOIN customers c ON c.id = v.customer_id GROUP BY 1;
-- name: every pair
SELECT sum(c.region_id * r.zone) FROM customers c, regions r;
-- name: loop
SELECT count(*) FROM products a JOIN products b ON (a.id + b.category) % 97 = 0 WHERE a.id < 1000;
-- name: range join
SELECT count(*) FROM customers c JOIN regions r ON c.region_id < r.id;
-- name: window ranks
SELECT rank() OVER (PARTITION BY product_id ORDER BY discount) FROM items;
-- name: window sums
SELECT seconds, sum(seconds) OVER (PARTITION BY customer_id) FROM visits;
-- name: window small
SELECT email, lead(joined_on) OVER (ORDER BY joined_on, id) FROM customers;
-- name: window frame
SELECT avg(total) OVER (PARTITION BY status ORDER BY id ROWS 20 PRECEDING) FROM orders;
-- name: intersection
SELECT order_id FROM items INTERSECT SELECT id FROM customers;
-- name: shared query
WITH s AS MATERIALIZED (SELECT product_id, sum(quantity) AS n FROM items GROUP BY 1)
SELECT count(*) FROM s WHERE n > (SELECT avg(n) FROM s);
