SELECT customer_id,
       DATE '2024-01-01' + joins_on AS joined_on,
       ['north', 'south', 'west'][1 + customer_id % 3] AS region
FROM {{ ref('habits') }}
