-- What each customer will spend in the next 90 days, in one call.
SELECT customer_id, predicted_target AS expected_spend
FROM AI_PREDICT_NEXT('{{ var("model") }}',
                     'FROM {{ source("shop", "customers") }}', 'FROM {{ source("shop", "orders") }}',
                     key := 'customer_id', time_col := 'happened_at',
                     target := 'sum(amount)', horizon := INTERVAL 90 DAYS, as_of := '{{ var("today") }}')
