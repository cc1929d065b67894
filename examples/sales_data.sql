-- Generated daily sales of 5 items in 4 stores, with a trend, a weekly pattern and promotions.
-- `plan` has the promotions of the next two weeks. The same rows come out on every run.
CREATE OR REPLACE TEMP MACRO chance(row_id, what) AS
(md5_number(row_id || what) % 1000000)::DOUBLE / 1000000;

CREATE OR REPLACE TEMP VIEW all_days AS
WITH days AS (
    SELECT store, item, DATE '2025-01-06' + step::INT AS day, step,
           chance(store || item || step // 4, 'promotion') < 0.15 AS is_promoted
    FROM unnest(['east', 'north', 'south', 'west']) AS stores(store),
         unnest(['bread', 'coffee', 'eggs', 'milk', 'tea']) AS items(item),
         range(196) AS steps(step)
)
SELECT store, item, day, is_promoted,
       round(
           (20 + 80 * chance(store || item, 'size'))
           * (1 + step * (chance(item, 'trend') - 0.25) / 200)
           * [0.85, 0.8, 0.9, 1, 1.2, 1.5, 0.75][isodow(day)]
           * if(is_promoted, 1.6, 1)
           * (0.7 + 0.3 * (chance(store || item || day, 'a') + chance(store || item || day, 'b')))
       )::INT AS units
FROM days;

CREATE OR REPLACE TABLE sales AS FROM all_days WHERE day < '2025-07-07';
CREATE OR REPLACE TABLE plan AS SELECT * EXCLUDE (units) FROM all_days WHERE day >= '2025-07-07';
