-- Assigns ledger lines to account codes. The ledger is generated: run ledger_data.sql first.
CREATE OR REPLACE TABLE coded AS FROM ledger WHERE booked_on < DATE '2025-07-01';

CREATE OR REPLACE TABLE new_lines AS FROM ledger WHERE month(booked_on) = 7;

-- How each column is read. Nothing was prepared by hand.
FROM AI_FEATURES(coded, label_col := 'account_code');

CREATE OR REPLACE TABLE suggested AS
FROM AI_PREDICT('auto', coded, new_lines, label_col := 'account_code');

-- Beside the usual rule: the code that each counterparty has had most often.
WITH usual AS (
    SELECT counterparty, arg_max(account_code, (uses, account_code)) AS usual_code
    FROM (SELECT counterparty, account_code, count(*) AS uses FROM coded GROUP BY ALL)
    GROUP BY counterparty
)
SELECT count(*) AS lines,
       (SELECT count(DISTINCT account_code) FROM coded) AS codes,
       round(count_if(predicted_account_code = account_code) / lines, 2) AS ai_predict_right,
       round(count_if(usual_code = account_code) / lines, 2) AS lookup_right
FROM suggested LEFT JOIN usual USING (counterparty);
