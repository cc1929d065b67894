-- What the public macros, and the SQL that they generate, are built from.

-- A UDF returns its error as a value, since DuckDB would put a traceback around an exception.
-- The lambda keeps the argument from being evaluated once for each use.
CREATE OR REPLACE TEMP MACRO tabfm_value(result) AS
list_transform(
    [result], lambda r: CASE WHEN r['error'] IS NULL THEN r['value'] ELSE error(r['error']) END
)[1];

CREATE OR REPLACE TEMP MACRO tabfm_sql_for(function_name, model, relations, options) AS
tabfm_value(tabfm_plan(function_name, model, relations, options, $caller));

-- A CSV as it is read when passed by path, for a SELECT that filters or mends it.
CREATE OR REPLACE TEMP MACRO tabfm_read_csv(
    path, label_col := NULL, time_col := NULL, as_text := NULL, encoding := NULL,
    null_padding := false
) AS TABLE
FROM query(tabfm_value(tabfm_plan_csv({
    path: path, label_col: label_col, time_col: time_col, as_text: as_text, encoding: encoding,
    null_padding: null_padding
}, $caller)));

CREATE OR REPLACE TEMP MACRO AI_HELP(topic := '') AS TABLE
SELECT unnest(tabfm_value(tabfm_help(coalesce(topic::VARCHAR, ''))), recursive := true);

-- These types lose values, or change their layout with a setting, on the way into Arrow.
CREATE OR REPLACE TEMP MACRO tabfm_row(r) AS
replace_type(replace_type(replace_type(replace_type(replace_type(r,
    NULL::HUGEINT, NULL::VARCHAR),
    NULL::UHUGEINT, NULL::VARCHAR),
    NULL::UUID, NULL::VARCHAR),
    NULL::BIGNUM, NULL::DOUBLE),
    NULL::TIMETZ, NULL::TIME);

-- The keys of partitions must stay distinct, so those that tabfm_row would round travel as text.
CREATE OR REPLACE TEMP MACRO tabfm_keys(r) AS
tabfm_row(replace_type(replace_type(r, NULL::BIGNUM, NULL::VARCHAR), NULL::TIMETZ, NULL::VARCHAR));

-- A hash of a value that is the same in every type that holds it: 1 and 1.0, an ENUM and its text,
-- a DATE and its midnight.
CREATE OR REPLACE TEMP MACRO tabfm_hash
    (v) AS hash(v),
    (v VARIANT) AS hash(v),
    (v DOUBLE) AS hash(v::DOUBLE),
    (v VARCHAR) AS hash(v::VARCHAR),
    (v TIMESTAMP) AS hash(v::TIMESTAMP);

CREATE OR REPLACE TEMP MACRO tabfm_text_bytes
    (v) AS CASE WHEN typeof(v) SIMILAR TO '.*(VARCHAR|BLOB).*' THEN strlen(v::VARCHAR) ELSE 0 END,
    (v DOUBLE) AS 0,
    (v VARCHAR) AS strlen(v);

-- The prediction columns follow the label's type, which only overloading can see at bind time.
CREATE OR REPLACE TEMP MACRO tabfm_by_label
    (label, classes, numbers, either) AS classes,
    (label DOUBLE, classes, numbers, either) AS numbers,
    (label BIGINT, classes, numbers, either) AS either,
    (label UBIGINT, classes, numbers, either) AS either,
    (label HUGEINT, classes, numbers, either) AS either,
    (label UHUGEINT, classes, numbers, either) AS either;

-- A fitted table's signature. Without one there are no columns to bind, so this fails at bind time.
CREATE OR REPLACE TEMP MACRO tabfm_signature
    (signature, refusal) AS signature,
    (signature VARCHAR, refusal) AS (FROM query(error(refusal)));

-- A time_col of another type becomes NULL, so that the statement binds and a UDF can refuse it.
CREATE OR REPLACE TEMP MACRO tabfm_time
    (t) AS NULL::TIMESTAMP,
    (t VARIANT) AS NULL::TIMESTAMP,
    (t DATE) AS t,
    (t TIMESTAMP) AS t,
    (t TIMESTAMP_NS) AS t,
    (t TIMESTAMPTZ) AS t,
    (t TIMESTAMPTZ_NS) AS t;

-- Seconds since 1970, or a plain number, in the type of a history's time_col.
CREATE OR REPLACE TEMP MACRO tabfm_as_time
    (t, own) AS cast_to_type(t, own),
    (t, own DATE) AS make_timestamp((t * 1e6)::BIGINT)::DATE,
    (t, own TIMESTAMP) AS cast_to_type(make_timestamp((t * 1e6)::BIGINT), own),
    (t, own TIMESTAMP_NS) AS cast_to_type(make_timestamp((t * 1e6)::BIGINT), own),
    (t, own TIMESTAMPTZ) AS to_timestamp(t),
    (t, own TIMESTAMPTZ_NS) AS cast_to_type(to_timestamp(t), own);

-- BigQuery's forecasts have timestamps, also for a column of dates.
CREATE OR REPLACE TEMP MACRO tabfm_timestamp (t) AS t, (t DATE) AS t::TIMESTAMP;

-- How a column of events is summed up. The field's name says which of COLUMNS picks it.
CREATE OR REPLACE TEMP MACRO tabfm_by_kind
    (v) AS {other: NULL::BOOLEAN},
    (v VARIANT) AS {other: NULL::BOOLEAN},
    (v DOUBLE) AS {number: if(abs(v::DOUBLE) < 1e22, v::DOUBLE, NULL)},
    (v BOOLEAN) AS {number: v::DOUBLE},
    (v VARCHAR) AS {text: v::VARCHAR};

-- A sum of DOUBLEs depends on their order, and so on the threads. One of DECIMALs does not.
CREATE OR REPLACE TEMP MACRO tabfm_exact
    (v) AS v,
    (v DOUBLE) AS TRY_CAST(v AS DECIMAL(38, 9));

-- A target such as regr_slope(amount, day) is NaN for a single event, and so is missing.
CREATE OR REPLACE TEMP MACRO tabfm_without_nan(v) AS
if(typeof(v) IN ('FLOAT', 'DOUBLE') AND isnan(TRY_CAST(v AS DOUBLE)), NULL, v);
