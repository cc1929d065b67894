-- Fails unless each past cutoff, predicted from the ones before it, was ranked well.
SELECT roc_auc
FROM AI_EVALUATE('linear', 'FROM {{ ref("churn_examples") }}', label_col := 'target')
WHERE roc_auc < 0.75
