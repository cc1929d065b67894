-- What the public macros, and the SQL that they generate, are built from.

-- A UDF returns its error as a value, since DuckDB would put a traceback around an exception.
-- The lambda keeps the argument from being evaluated once for each use.
CREATE OR REPLACE $kind tabfm_value(result) AS
list_transform(
    [result], lambda r: CASE WHEN r['error'] IS NULL THEN r['value'] ELSE error(r['error']) END
)[1];

CREATE OR REPLACE $kind tabfm_sql_for(function_name, model, relations, options) AS
tabfm_value(tabfm_plan(
    function_name, model, relations, options, current_setting('enable_external_access'), $caller
));

-- These types lose values, or change their layout with a setting, on the way into Arrow.
CREATE OR REPLACE $kind tabfm_row(r) AS
replace_type(replace_type(replace_type(replace_type(replace_type(r,
    NULL::HUGEINT, NULL::VARCHAR),
    NULL::UHUGEINT, NULL::VARCHAR),
    NULL::UUID, NULL::VARCHAR),
    NULL::BIGNUM, NULL::DOUBLE),
    NULL::TIMETZ, NULL::TIME);

-- The prediction columns follow the label's type, which only overloading can see at bind time.
CREATE OR REPLACE $kind tabfm_by_label
    (label, classes, amounts, either) AS classes,
    (label DOUBLE, classes, amounts, either) AS amounts,
    (label BIGINT, classes, amounts, either) AS either,
    (label UBIGINT, classes, amounts, either) AS either,
    (label HUGEINT, classes, amounts, either) AS either,
    (label UHUGEINT, classes, amounts, either) AS either;

-- A time_col of another type becomes NULL, so that the statement binds and a UDF can refuse it.
CREATE OR REPLACE $kind tabfm_time
    (t) AS NULL::TIMESTAMP,
    (t VARIANT) AS NULL::TIMESTAMP,
    (t DATE) AS t,
    (t TIMESTAMP) AS t,
    (t TIMESTAMP_NS) AS t,
    (t TIMESTAMPTZ) AS t,
    (t TIMESTAMPTZ_NS) AS t;
