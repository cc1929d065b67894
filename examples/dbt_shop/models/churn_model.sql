-- The fitted model. Today's rows have no target, so they are not learnt from.
FROM AI_FIT('{{ var("model") }}', 'FROM {{ ref("churn_examples") }}', label_col := 'target')
