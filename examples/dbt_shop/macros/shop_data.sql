-- A generated shop, from January 2024 to September 2025. The same rows come out on every run.
-- The file is plain SQL, and the next line makes it a dbt macro too.
-- {% macro create_shop() %}

-- What drives each generated customer, and no model gets to see. Hashes stand in for random draws.
-- Days count from 2024-01-01.
CREATE OR REPLACE TEMP TABLE habits AS
SELECT range + 1 AS customer_id,
       (md5_number_lower(range || 'joins') % 480)::INT AS joins_on,
       joins_on + (-500 * ln((md5_number_lower(range || 'stays') % 1000 + 1) / 1001))::INT AS leaves_on,
       0.01 * pow(15, md5_number_lower(range || 'rate') % 1000 / 1000) AS orders_a_day,
       20 * pow(5, md5_number_lower(range || 'basket') % 1000 / 1000) AS usual_amount
FROM range(600);

CREATE OR REPLACE TABLE customers AS
SELECT customer_id,
       DATE '2024-01-01' + joins_on AS joined_on,
       ['north', 'south', 'west'][1 + customer_id % 3] AS region
FROM habits;

-- A customer orders on the day of joining, and then at a steady rate until leaving.
CREATE OR REPLACE TABLE orders AS
SELECT customer_id * 1000 + day AS order_id, customer_id,
       TIMESTAMP '2024-01-01' + to_days(day) + to_minutes(480 + (draw // 7 % 720)::INT) AS happened_at,
       round(usual_amount * (0.5 + draw // 11 % 100 / 100), 2) AS amount,
       ['web', 'web', 'app', 'store'][1 + (customer_id + (draw // 13 % 2)::INT) % 4] AS channel
FROM (SELECT *, md5_number_lower(customer_id || 'order' || day) AS draw FROM habits, range(640) days(day))
WHERE day = joins_on OR (day BETWEEN joins_on AND leaves_on AND draw % 10000 < 10000 * orders_a_day);

-- Questions come at any time, and complaints mostly in the month before a customer leaves.
CREATE OR REPLACE TABLE tickets AS
SELECT customer_id,
       TIMESTAMP '2024-01-01 12:00' + to_days(day) AS happened_at,
       if(draw < 3, ['delivery', 'invoice', 'complaint'][1 + draw], 'complaint') AS topic
FROM (
    SELECT *, (md5_number_lower(customer_id || 'ticket' || day) % 1000)::INT AS draw
    FROM habits, range(640) days(day)
)
WHERE day BETWEEN joins_on AND leaves_on AND draw < if(day > leaves_on - 30, 50, 3);

-- {% endmacro %}
