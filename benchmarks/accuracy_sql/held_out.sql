-- name: revenue
SELECT sum(total) FROM orders;
-- name: last month
SELECT count(*), avg(total) FROM orders WHERE ordered_on >= DATE '2025-11-15';
-- name: one customer
SELECT * FROM orders WHERE customer_id = 4;
-- name: status summary
SELECT status, count(*), sum(total), min(total), max(total) FROM orders GROUP BY status;
-- name: monthly revenue
SELECT date_trunc('month', ordered_on), sum(total) FROM orders GROUP BY 1 ORDER BY 1;
-- name: customer totals
SELECT customer_id, count(*), sum(total), max(ordered_on) FROM orders GROUP BY customer_id;
-- name: large baskets
SELECT order_id FROM items GROUP BY order_id HAVING sum(quantity) > 20;
-- name: daily visitors
SELECT seen_at::date, count(DISTINCT customer_id) FROM visits GROUP BY 1;
-- name: top pages
SELECT url, count(*) FROM visits GROUP BY url ORDER BY 2 DESC LIMIT 20;
-- name: page search
SELECT count(*) FROM visits WHERE url LIKE '%abc%';
-- name: sections
SELECT split_part(url, '/', 3), avg(seconds) FROM visits GROUP BY 1;
-- name: masked emails
SELECT id, regexp_replace(email, '^[^@]+', 'x') FROM customers;
-- name: mail domains
SELECT split_part(email, '@', 2), count(*) FROM customers GROUP BY 1;
-- name: largest orders
SELECT * FROM orders ORDER BY total DESC LIMIT 100;
-- name: order export
SELECT * FROM orders ORDER BY customer_id, ordered_on;
-- name: visit export
SELECT url, seen_at FROM visits ORDER BY url, seen_at;
-- name: region revenue
SELECT r.name, sum(total) FROM orders o JOIN customers c ON c.id = o.customer_id
JOIN regions r ON r.id = c.region_id GROUP BY r.name;
-- name: category revenue
SELECT category, sum(quantity * price * (1 - discount))
FROM items i JOIN products p ON p.id = i.product_id GROUP BY category;
-- name: returned units
SELECT sum(quantity) FROM items i JOIN orders o ON o.id = i.order_id WHERE status = 'returned';
-- name: sales cube
SELECT zone, category, extract(year FROM ordered_on), sum(quantity * price)
FROM items i JOIN orders o ON o.id = i.order_id JOIN products p ON p.id = i.product_id
JOIN customers c ON c.id = o.customer_id JOIN regions r ON r.id = c.region_id GROUP BY 1, 2, 3;
-- name: wide fact
SELECT i.id, ordered_on, status, email, p.name, quantity
FROM items i JOIN orders o ON o.id = i.order_id JOIN products p ON p.id = i.product_id
JOIN customers c ON c.id = o.customer_id;
-- name: never ordered
SELECT count(*) FROM customers c WHERE NOT EXISTS (SELECT 1 FROM orders WHERE customer_id = c.id);
-- name: recent visitors
SELECT email FROM customers
WHERE id IN (SELECT customer_id FROM visits WHERE seen_at > TIMESTAMP '2025-12-10');
-- name: order counts
SELECT c.id, count(o.id) FROM customers c LEFT JOIN orders o ON o.customer_id = c.id GROUP BY c.id;
-- name: above average
SELECT count(*) FROM orders WHERE total > (SELECT avg(total) FROM orders);
-- name: above own average
WITH usual AS (SELECT customer_id, avg(total) AS mean FROM orders GROUP BY 1)
SELECT count(*) FROM orders JOIN usual USING (customer_id) WHERE total > 1.5 * mean;
-- name: bought together
SELECT a.product_id, b.product_id, count(*)
FROM items a JOIN items b ON a.order_id = b.order_id AND a.id < b.id GROUP BY 1, 2;
-- name: visits by buyers
SELECT status, sum(seconds) FROM orders JOIN visits USING (customer_id) GROUP BY status;
-- name: latest order
SELECT * FROM (
    SELECT *, row_number() OVER (PARTITION BY customer_id ORDER BY ordered_on DESC) AS n FROM orders
) AS ranked WHERE n = 1;
-- name: running total
SELECT id, sum(total) OVER (ORDER BY ordered_on, id) FROM orders;
-- name: time between visits
SELECT avg(gap) FROM (
    SELECT seen_at - lag(seen_at) OVER (PARTITION BY customer_id ORDER BY seen_at) AS gap FROM visits
) AS gaps;
-- name: weekly average
SELECT ordered_on, avg(sum(total)) OVER (ORDER BY ordered_on ROWS 6 PRECEDING)
FROM orders GROUP BY ordered_on;
-- name: price ranks
SELECT name, rank() OVER (PARTITION BY category ORDER BY price) FROM products;
-- name: median order
SELECT status, percentile_cont(0.5) WITHIN GROUP (ORDER BY total) FROM orders GROUP BY status;
-- name: active customers
SELECT customer_id FROM orders UNION SELECT customer_id FROM visits;
-- name: only browsing
SELECT customer_id FROM visits EXCEPT SELECT customer_id FROM orders;
-- name: activity feed
SELECT kind, count(*), max(day) FROM (
    SELECT status AS kind, ordered_on AS day FROM orders
    UNION ALL SELECT 'visit', seen_at::date FROM visits
) AS feed GROUP BY kind;
-- name: subtotals
SELECT region_id, status, sum(total) FROM orders o JOIN customers c ON c.id = o.customer_id
GROUP BY ROLLUP (region_id, status);
-- name: cohorts
SELECT date_trunc('quarter', joined_on), date_trunc('quarter', ordered_on), count(DISTINCT c.id)
FROM orders o JOIN customers c ON c.id = o.customer_id GROUP BY 1, 2;
-- name: dearer products
SELECT a.id, count(*) FROM products a JOIN products b ON b.price > a.price + 300 GROUP BY a.id;
-- name: price list
SELECT r.name, p.name, price * (1 + zone / 10.0) FROM regions r CROSS JOIN products p;
-- name: discount bands
SELECT sum(CASE WHEN discount > 0.08 THEN quantity END),
       sum(CASE WHEN discount BETWEEN 0.03 AND 0.08 THEN quantity END), stddev(quantity) FROM items;
-- name: surrogate keys
SELECT md5(id::text || '-' || customer_id::text) FROM orders;
-- name: order histories
SELECT customer_id, string_agg(status, ',' ORDER BY ordered_on) FROM orders GROUP BY customer_id;
