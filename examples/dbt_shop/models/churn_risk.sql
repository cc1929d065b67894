SELECT customer_id, cutoff AS as_of, predicted_target_probs[true] AS chance_of_churn
FROM AI_SCORE('FROM {{ ref("churn_model") }}', 'FROM {{ ref("churn_examples") }} WHERE is_query')
