-- What drives each generated customer, and no model gets to see. Hashes stand in for random draws.
-- Days count from 2024-01-01.
SELECT range + 1 AS customer_id,
       (hash(range || 'joins') % 480)::INT AS joins_on,
       joins_on + (-500 * ln((hash(range || 'stays') % 1000 + 1) / 1001))::INT AS leaves_on,
       0.01 * pow(15, hash(range || 'rate') % 1000 / 1000) AS orders_a_day,
       20 * pow(5, hash(range || 'basket') % 1000 / 1000) AS usual_amount
FROM range(600)
