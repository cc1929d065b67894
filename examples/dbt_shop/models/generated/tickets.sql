-- Questions come at any time, and complaints mostly in the month before a customer leaves.
SELECT customer_id,
       TIMESTAMP '2024-01-01 12:00' + to_days(day) AS happened_at,
       if(draw < 3, ['delivery', 'invoice', 'complaint'][1 + draw], 'complaint') AS topic
FROM (
    SELECT *, (hash(customer_id || 'ticket' || day) % 1000)::INT AS draw
    FROM {{ ref('habits') }}, range(640) days(day)
)
WHERE day BETWEEN joins_on AND leaves_on AND draw < if(day > leaves_on - 30, 50, 3)
