-- The fitted model, as a table that other models `ref`. For millions of rows, add distill := true.
FROM AI_FIT('tabfm-mini', 'FROM {{ ref("identified") }}', label_col := 'species')
