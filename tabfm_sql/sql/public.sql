-- The functions that users call. For each, macros.py fills in $options, the named options with
-- their defaults, and $given, the same options as a struct.

CREATE OR REPLACE $kind AI_PREDICT(model, context_query, query_table, $options) AS TABLE
FROM query(tabfm_sql_for('AI_PREDICT', model, {a: context_query, b: query_table}, $given));

CREATE OR REPLACE $kind AI_EVALUATE(model, context_query, test_table := '(not set)', $options) AS TABLE
SELECT * EXCLUDE (pictures)
FROM query(tabfm_sql_for('AI_EVALUATE', model, {a: context_query, b: test_table}, $given));

CREATE OR REPLACE $kind AI_IMPORTANCE(model, context_query, $options) AS TABLE
FROM query(tabfm_sql_for('AI_IMPORTANCE', model, {a: context_query}, $given));

CREATE OR REPLACE $kind AI_SUPPORT(model, context_query, $options) AS TABLE
FROM query(tabfm_sql_for('AI_SUPPORT', model, {a: context_query}, $given));

CREATE OR REPLACE $kind AI_FEATURES(context_query, $options) AS TABLE
FROM query(tabfm_sql_for('AI_FEATURES', 'tabfm-mini', {a: context_query}, $given));

CREATE OR REPLACE $kind AI_MODELS() AS TABLE
SELECT unnest(tabfm_value(tabfm_models(0)), recursive := true);
