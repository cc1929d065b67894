-- BigQuery's AI.PREDICT and AI.EVALUATE. A TEMP macro cannot have a dot in its name, so these live
-- in an empty database in memory, which all cursors share.

ATTACH IF NOT EXISTS ':memory:' AS ai (READ_WRITE, HIDDEN true);

-- A macro's names are checked when it is created, but looked up again for each call. These pass
-- the check; a call finds the caller's own macros of those names, from internal.sql.
CREATE TEMP MACRO tabfm_sql_for(function_name, model, relations, options) AS model;
CREATE TEMP MACRO tabfm_by_label(label, classes, numbers, either) AS classes;

CREATE MACRO IF NOT EXISTS ai.predict(
    training, prediction,
    label_col := '$label_col', n_ensembles := NULL, model := 'tabfm-mini'
) AS TABLE
FROM query(tabfm_sql_for(
    'AI.PREDICT', model, {context_query: training, query_table: prediction},
    {label_col: label_col, n_ensembles: n_ensembles}
));

-- BigQuery's AI.EVALUATE for tables. It scores what AI.PREDICT returns, rounding included, and
-- averages over the classes even if there are two, where AI_EVALUATE is about the positive one.
CREATE MACRO IF NOT EXISTS ai.evaluate(
    training, prediction,
    label_col := '$label_col', n_ensembles := NULL, model := 'tabfm-mini'
) AS TABLE
WITH __tabfm_pairs AS MATERIALIZED (
    FROM (
        SELECT
            COLUMNS(lambda c: lower(c) = lower(label_col)) AS actual,
            COLUMNS(lambda c: lower(c) = lower('predicted_' || label_col)) AS predicted
        FROM ai.predict(
            training, prediction, label_col := label_col, n_ensembles := n_ensembles, model := model
        )
    )
    WHERE actual IS NOT NULL
)
SELECT unnest(tabfm_by_label(label, classes, numbers, numbers))
FROM
    (SELECT first(predicted) AS label FROM __tabfm_pairs),
    (
        SELECT {
            precision: avg(hits / greatest(said, 1)),
            recall: avg(hits / greatest(seen, 1)),
            accuracy: sum(hits) / sum(seen),
            f1_score: avg(2 * hits / (said + seen))
        } AS classes
        FROM (
            SELECT count_if(y = class) AS seen, count_if(p = class) AS said,
                count_if(y = p) AS hits
            FROM (SELECT actual::VARCHAR AS y, predicted::VARCHAR AS p FROM __tabfm_pairs),
                unnest(list_distinct([y, p])) AS _(class)
            GROUP BY class
        )
    ),
    (
        SELECT {
            mean_absolute_error: avg(abs(y - p)),
            mean_squared_error: avg((y - p) ** 2),
            mean_squared_log_error: CASE WHEN min(least(y, p)) > -1
                THEN avg((try(ln(1 + y)) - try(ln(1 + p))) ** 2) END,
            median_absolute_error: median(abs(y - p)),
            r2_score: 1 - avg((y - p) ** 2) / nullif(var_pop(y), 0),
            explained_variance: 1 - var_pop(y - p) / nullif(var_pop(y), 0)
        } AS numbers
        FROM (
            SELECT try_cast(actual AS DOUBLE) AS y, try_cast(predicted AS DOUBLE) AS p
            FROM __tabfm_pairs
        )
    );

CREATE MACRO IF NOT EXISTS ai.forecast(
    history,
    data_col := '$label_col', timestamp_col := '$unset', model := 'auto', id_cols := NULL,
    horizon := 10, confidence_level := 0.95, output_historical_time_series := false,
    context_window := NULL
) AS TABLE
FROM query(tabfm_sql_for(
    'AI.FORECAST', model, {history: history, future: '$unset'},
    {
        label_col: data_col, time_col: timestamp_col, series_by: id_cols, horizon: horizon,
        coverage: confidence_level, max_context: context_window,
        with_history: output_historical_time_series::BOOLEAN
    }
));
