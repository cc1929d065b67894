-- Generated order lines with some gaps and three typing errors. The same rows come out on every run.
CREATE OR REPLACE TEMP MACRO chance(row_id, what) AS
(md5_number(row_id || what) % 1000000)::DOUBLE / 1000000;

CREATE OR REPLACE TABLE order_lines AS
WITH catalogue (item, product, department, price) AS (
    VALUES (0, 'bread', 'bakery', 2.5), (1, 'cake', 'bakery', 9), (2, 'milk', 'dairy', 1.2),
           (3, 'cheese', 'dairy', 7.5), (4, 'juice', 'drinks', 3.6), (5, 'wine', 'drinks', 12)
),
made AS (
    SELECT range AS line_id, product, department, price::DECIMAL(6, 2) AS price,
           1 + floor(4 * chance(range, 'quantity'))::INT AS quantity
    FROM range(400) JOIN catalogue ON item = floor(6 * chance(range, 'item'))
)
SELECT line_id, product,
       CASE WHEN line_id = 100 THEN if(department = 'dairy', 'drinks', 'dairy')
            WHEN chance(line_id, 'no department') > 0.05 THEN department END AS department,
       if(line_id = 200, 3 * price, price)::DECIMAL(6, 2) AS price,
       if(chance(line_id, 'no quantity') > 0.05, quantity, NULL) AS quantity,
       (price * quantity * if(line_id = 300, 10, 1))::DECIMAL(8, 2) AS total
FROM made
ORDER BY line_id;
