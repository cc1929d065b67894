-- A customer orders on the day of joining, and then at a steady rate until leaving.
SELECT customer_id * 1000 + day AS order_id, customer_id,
       TIMESTAMP '2024-01-01' + to_days(day) + to_minutes(480 + (draw // 7 % 720)::INT) AS happened_at,
       round(usual_amount * (0.5 + draw // 11 % 100 / 100), 2) AS amount,
       ['web', 'web', 'app', 'store'][1 + (customer_id + (draw // 13 % 2)::INT) % 4] AS channel
FROM (SELECT *, hash(customer_id || 'order' || day) AS draw FROM {{ ref('habits') }}, range(640) days(day))
WHERE day = joins_on OR (day BETWEEN joins_on AND leaves_on AND draw % 10000 < 10000 * orders_a_day)
