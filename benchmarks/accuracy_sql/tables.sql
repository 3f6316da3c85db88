-- A shop, the same on both engines. Multiplying by a large prime scatters the values.
CREATE TABLE regions AS
SELECT i AS id, 'region ' || i AS name, i % 5 AS zone FROM generate_series(0, 24) AS s(i);

CREATE TABLE products AS
SELECT i AS id, md5(i::text) AS name, i % 40 AS category, (1 + i * 37 % 500)::float8 AS price
FROM generate_series(0, 4999) AS s(i);

CREATE TABLE customers AS
SELECT i AS id, substr(md5(i::text), 1, 12) || '@shop' || i % 50 || '.example' AS email,
       i * 7 % 25 AS region_id, DATE '2020-01-01' + (i * 13 % 1800)::int AS joined_on
FROM generate_series(0, 99999) AS s(i);

CREATE TABLE orders AS
SELECT i AS id, i::bigint * i % 99991 AS customer_id,
       DATE '2024-01-01' + floor(i / 700)::int AS ordered_on,
       CASE WHEN i % 20 = 0 THEN 'returned' WHEN i % 7 = 0 THEN 'open' ELSE 'sent' END AS status,
       (i::bigint * 104729 % 100003 / 100.0)::float8 AS total
FROM generate_series(0, 499999) AS s(i);

CREATE TABLE items AS
SELECT i AS id, floor(i / 3)::int AS order_id, i::bigint * 15485863 % 4999 AS product_id,
       1 + i % 9 AS quantity, (i % 11 / 100.0)::float8 AS discount
FROM generate_series(0, 1499999) AS s(i);

CREATE TABLE visits AS
SELECT i AS id, i::bigint * 32452843 % 99989 AS customer_id,
       TIMESTAMP '2025-01-01' + i * INTERVAL '30 seconds' AS seen_at,
       '/shop/' || i % 40 || '/' || md5((i % 200000)::text) AS url, i * 31 % 900 AS seconds
FROM generate_series(0, 999999) AS s(i);
