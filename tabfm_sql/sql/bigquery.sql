-- BigQuery's AI.PREDICT. A TEMP macro cannot have a dot in its name, so this one lives in an empty
-- database in memory, which all cursors share.

ATTACH IF NOT EXISTS ':memory:' AS ai (READ_WRITE, HIDDEN true);

-- A macro's names are checked when it is created, but looked up again for each call. This passes
-- the check; a call finds the caller's own macro of that name, from internal.sql.
CREATE TEMP MACRO tabfm_sql_for(function_name, model, relations, options) AS model;

CREATE MACRO IF NOT EXISTS ai.predict(
    training, prediction,
    label_col := '$label_col', n_ensembles := NULL, model := 'tabfm-mini'
) AS TABLE
FROM query(tabfm_sql_for(
    'AI.PREDICT', model, {context_query: training, query_table: prediction},
    {label_col: label_col, n_ensembles: n_ensembles}
));
