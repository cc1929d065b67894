-- Generated card payments, of which about 3 in 100 are fraud. The same rows come out on every run.
CREATE OR REPLACE TEMP MACRO chance(row_id, what) AS
(md5_number(row_id || what) % 1000000)::DOUBLE / 1000000;

CREATE OR REPLACE TABLE payments AS
WITH made AS (
    SELECT range AS payment_id,
           round(exp(2 + 4 * chance(range, 'amount')), 2) AS amount,
           floor(24 * chance(range, 'hour'))::INT AS hour,
           if(chance(range, 'channel') < 0.4, 'online', 'shop') AS channel,
           chance(range, 'abroad') < 0.15 AS is_abroad
    FROM range(2000)
)
SELECT *,
       chance(payment_id, 'fraud') < 1 / (1 + exp(
           11 - 1.1 * ln(amount) - 2 * (channel = 'online')::INT - 2.5 * is_abroad::INT
           - 2 * (hour < 5)::INT
       )) AS is_fraud
FROM made;
