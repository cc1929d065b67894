-- The macro behind each function that udf/functions.py declares. macros.py fills in its name, its
-- parameters, and the same parameters again as the structs $relations and $options.

CREATE OR REPLACE TEMP MACRO $name($parameters) AS TABLE
SELECT * $hidden FROM query(tabfm_sql_for('$name', $model, $relations, $options));
