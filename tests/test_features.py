"""Columns as warehouses and CSV readers leave them give the result of clean ones, or a refusal."""

import numpy as np
import pytest
from helpers import call, predict, refused

PREDICT = "AI_PREDICT('tabfm-mini', context, query)"


@pytest.fixture(autouse=True)
def base(con):
    """The label follows ``k``, a whole number under 3,000, and ``city``."""
    con.execute("""
        CREATE TABLE base AS
        SELECT range AS n, (hash(range) % 3000)::BIGINT AS k, (hash(range, 1) % 100) / 10 AS noise,
            ['oslo', 'lima', 'pune'][(1 + hash(range, 2) % 3)::INT] AS city,
            k + 600 * (city = 'oslo')::INT + hash(range, 3) % 400 > 1900 AS label
        FROM range(120)""")


def sides(con, context, query=None):
    for name, columns, rows in (
        ("context", context, "n < 90"),
        ("query", query or context, "n >= 90"),
    ):
        select = f"SELECT noise, label, {columns} FROM base WHERE {rows}"
        con.execute(f"CREATE OR REPLACE TABLE {name} AS {select}")


def result(con, context, query=None, **options):
    sides(con, context, query)
    return predict(con, n_ensembles=2, **options)


def roles(con, columns, **options):
    sides(con, columns)
    rows = con.sql(f"FROM {call('AI_FEATURES', 'context', **options)}").fetchall()
    return {row[0]: row[2] for row in rows[2:]}


def accuracy(con, probs):
    truth = [row[0] for row in con.sql("SELECT label FROM query").fetchall()]
    return np.mean(probs.argmax(1) == truth)


COMMAS = "format('{:,.2f}', k / 1)"
GAPS = "CASE WHEN n % 13 > 0 THEN k END"
DAY = "DATE '2020-01-01' + k::INT"


@pytest.mark.parametrize(
    "written",
    [
        "(k / 100)::DECIMAL(9, 2)",
        "k::HUGEINT",
        "k::UHUGEINT + 340282366920938463463374607431768200000",
        "k::USMALLINT",
        "k::UBIGINT + 18446744073709000000",
        "k::BIGNUM",
        "to_hours(k)",
        "to_months(k::INT)",
        "TIME '00:00' + to_seconds(k)",
        "(TIME '00:00' + to_seconds(k))::TIMETZ",
        "k + (1::BIGINT << 62)",
        "k::DECIMAL(38, 2) + 1e30::DECIMAL(38, 2)",
        "k * 1e-12",
        "k * 1e-300",
        "k * 1e300",
        "1e9 + k / 1000",
        "(k + 0.5)::VARCHAR",
        "' ' || (k / 8) || ' '",
        "format('{:e}', k / 1)",
        COMMAS,
        f"translate({COMMAS}, ',.', '.,')",
        f"translate({COMMAS}, ',.', chr(160) || ',')",
        f"replace({COMMAS}, ',', '''')",
        "replace((k / 10)::VARCHAR, '.', ',')",
        "translate(k || '.5', '0123456789.', '０１２３４５６７８９．')",  # noqa: RUF001
        "'$' || k",
        f"{COMMAS} || ' €'",
        "k || '%'",
        "k || ' kg'",
        "CASE WHEN k < 1500 THEN '($' || 1500 - k || ')' ELSE '$' || k - 1500 END",
        "CASE WHEN k < 1500 THEN 1500 - k || '.00-' ELSE k - 1500 || '.00' END",
        "{'inner': {'k': k}}",
        "[k]::DOUBLE[1]",
    ],
)
def test_a_number_in_any_type_unit_or_spelling_is_that_number(con, written):
    expected = result(con, "k")
    assert accuracy(con, expected) > 0.75
    np.testing.assert_allclose(result(con, f"{written} AS k"), expected, atol=2e-4)


@pytest.mark.parametrize(
    "gap",
    [
        "'nan'::DOUBLE",
        "'inf'::DOUBLE",
        "'-inf'::FLOAT",
        "' '",
        "'n/a'",
        "'#N/A'",
        "'#DIV/0!'",
        "'tbc'",
    ],
)
def test_stray_cells_are_missing(con, gap):
    filled = f"coalesce(({GAPS}){'' if '::' in gap else '::VARCHAR'}, {gap}) AS k"
    np.testing.assert_allclose(result(con, filled), result(con, f"{GAPS} AS k"), atol=1e-5)
    if gap != "'tbc'":
        only_in_query = result(con, "k", filled)
        np.testing.assert_allclose(only_in_query, result(con, "k", f"{GAPS} AS k"), atol=1e-5)


@pytest.mark.parametrize("far", ["1e300", "-1.7e308", "99999999"])
def test_a_far_value_leaves_the_others_their_resolution(con, far):
    found = result(con, f"CASE WHEN n IN (5, 95) THEN {far} ELSE k END AS k")
    assert np.median(np.abs(found - result(con, "k"))) < 0.04


@pytest.mark.parametrize(
    "dull",
    ["NULL", "NULL::DATE", "NULL::INT[]", "'nan'::DOUBLE", "7", "'a'", "'1,234'", "true", "now()"],
)
def test_an_empty_or_constant_column_changes_nothing(con, dull):
    expected = result(con, "k")
    np.testing.assert_array_equal(result(con, f"{dull} AS dull, k"), expected)
    np.testing.assert_array_equal(result(con, f"{dull} AS dull, k", "k"), expected)


@pytest.mark.parametrize("value", ["1", "true", "DATE '2020-01-01'", "'x'"])
def test_one_value_and_nulls_is_a_flag(con, value):
    assert accuracy(con, result(con, f"CASE WHEN label THEN {value} END AS flag")) == 1


def test_no_usable_feature_is_refused(con):
    refused(
        con, "AI_PREDICT('tabfm-mini', 'SELECT 1 AS a, label FROM base', base)", "no usable", '"a"'
    )
    refused(con, "AI_PREDICT('tabfm-mini', 'SELECT label FROM base', base)", "only the label")


@pytest.mark.parametrize(
    "written",
    [
        f"({DAY})::TIMESTAMP_S",
        f"({DAY})::TIMESTAMP_MS",
        f"({DAY})::TIMESTAMP_NS",
        f"timezone('UTC', ({DAY})::TIMESTAMP)",
        f"({DAY})::VARCHAR",
        f"strftime({DAY}, '%-d %b %Y')",
        f"strftime({DAY}, '%A, %B %-d, %Y')",
        f"strftime({DAY}, '%d-%b-%y')",
        f"strftime({DAY}, '%Y-%m-%dT02:00:00+02:00')",
    ],
)
def test_the_same_instant_gives_the_same_features(con, written):
    expected = result(con, f"{DAY} AS day")
    con.execute("SET TimeZone = 'Pacific/Auckland'")
    np.testing.assert_allclose(result(con, f"{written} AS day"), expected, atol=1e-6)
    np.testing.assert_allclose(
        result(con, f"{DAY} AS day", f"{written} AS day"), expected, atol=1e-6
    )


@pytest.mark.parametrize("form", ["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%y", "%-m/%-d/%Y 12:00 AM"])
def test_the_context_shows_which_part_is_the_day(con, form):
    expected = result(con, f"{DAY} AS day")
    np.testing.assert_allclose(
        result(con, f"strftime({DAY}, '{form}') AS day"), expected, atol=1e-6
    )


@pytest.mark.parametrize("far", ["9999-12-31", "0001-01-01", "infinity"])
def test_a_far_date_leaves_the_others_their_resolution(con, far):
    found = result(con, f"CASE WHEN n IN (5, 95) THEN DATE '{far}' ELSE {DAY} END AS day")
    assert np.median(np.abs(found - result(con, f"{DAY} AS day"))) < 0.04


@pytest.mark.parametrize(
    "values",
    [
        ["May", "June", "March"],
        ["1-2", "3-4", "5-6"],
        ["1st", "2nd", "3rd"],
        ["00501", "10001", "n/a"],
        ["7", "12", "300"],
        ["1", "2", "3+"],
        ["1.2.10", "1.3.0", "2.0.1"],
        ["20-45-77", "40-47-84", "60-83-71"],
    ],
)
def test_text_that_only_resembles_numbers_or_dates_is_categories(con, values):
    assert roles(con, f"{values}[1 + n % 3] AS c") == {"c": "category"}


@pytest.mark.parametrize(
    ("written", "words"),
    [
        ("format('{:,}', k)", ["decimal mark", "TRY_CAST"]),
        ("CASE WHEN n % 2 = 0 THEN '$' ELSE '€' END || k", ["units", "TRY_CAST"]),
        ("CASE WHEN n = 3 THEN '<5' ELSE (k / 8)::VARCHAR END", ["'<5'", "TRY_CAST"]),
        ("format('{:02}/{:02}/2024', 1 + n % 12, 1 + k % 12)", ["strptime"]),
        (f"if(n % 2 = 0, strftime({DAY}, '%d/%m/%Y'), strftime({DAY}, '%m/%d/%Y'))", ["strptime"]),
        ("replace(format('{:,} €', k), ',', '.')", ["decimal mark"]),
        ("if(k < 1000, k::VARCHAR, round(k / 1000, 1) || 'k')", ["k'", "TRY_CAST"]),
        ("k / 8 || if(n % 5 = 0, ' CR', '')", ["CR'", "TRY_CAST"]),
        ("k / 8 || if(n % 5 = 0, '%', '')", ["%'", "TRY_CAST"]),
        ("if(n = 3, '--5', (k / 8)::VARCHAR)", ["'--5'"]),
        ("k / 8 || '°C'", ["text around them", "regexp_extract"]),
        ("k / 8 || ' m²'", ["text around them"]),
        ("'Rs. ' || k / 8", ["text around them"]),
        ("'$' || k / 8 || 'k'", ["text around them"]),
        ("strftime(DATE '2024-01-01' + n::INT, '%y/%m/%d')", ["either end", "strptime"]),
        (f"strftime({DAY}, '%b-%y')", ["unclear form", "strptime"]),
        (f"strftime({DAY}, '%Y-%m-%d 00:00:00 EST')", ["unclear form"]),
        (f"strftime({DAY}, '%a %b %d 00:00:00 %Y')", ["unclear form"]),
        ("strftime(TIMESTAMP '2024-01-01' + to_minutes(k), '%I:%M %p')", ["unclear form"]),
        ("[k]", ["exclude := ['c']"]),
        ("MAP {k: k}", ["exclude := ['c']"]),
        ("if(n > 3, {'u': union_value(n := k)}, NULL)", ["UNION", "exclude := ['c']"]),
        (
            "[union_value(n := k), union_value(n := n)]::UNION(n BIGINT)[2]",
            ["UNION", "exclude := ['c']"],
        ),
        ("encode(city)", ["BLOB", "exclude := ['c']"]),
        ("{'sizes': [k]}", ['"c"."sizes"', "exclude := ['c']"]),
    ],
)
def test_what_cannot_be_read_as_meant_is_refused(con, written, words):
    assert roles(con, f"{written} AS c").popitem()[1] == "refused"
    refused(con, PREDICT, 'Column "c"', *words)
    assert len(predict(con, exclude=["c"])) == 30


def test_frequent_remarks_and_empty_dates_are_gaps_and_a_month_is_a_date(con):
    columns = f"""if(n % 5 = 0, 'TBD', '$' || k / 8) AS a, strftime({DAY}, '%Y-%m') AS b,
                  if(n = 3, '0000-00-00', ({DAY})::VARCHAR) AS c"""
    assert roles(con, columns) == {"a": "number", "b": "date", "c": "date"}


def test_a_grade_of_f_is_not_the_word_no(con):
    grades = "['A', 'B', 'F'][1 + k // 1000] AS c"
    unseen = result(con, grades, "'Z' AS c")
    for word in ("N", "0"):
        np.testing.assert_array_equal(result(con, grades, f"'{word}' AS c"), unseen)


def test_true_and_false_as_text_are_booleans(con):
    expected = result(con, "k > 1500 AS b")
    np.testing.assert_array_equal(result(con, "' ' || upper((k > 1500)::VARCHAR) AS b"), expected)


def test_a_sample_of_the_pool_keeps_the_stray_cell_that_shows_text_to_be_numbers(con):
    assert roles(con, "if(n = 4, 'n/a', k::VARCHAR) AS k", max_context=20, support="uniform") == {
        "k": "number"
    }


def test_rare_spellings_fall_back_to_the_commonest(con):
    expected = result(con, "k, city")
    np.testing.assert_array_equal(result(con, "k, city", "k, ' ' || upper(city) AS city"), expected)
    once = "k, CASE WHEN n = 3 THEN upper(city) || ' ' ELSE city END AS city"
    np.testing.assert_allclose(result(con, once), expected, atol=1e-5)


def test_an_unseen_category_is_unknown(con):
    unseen = result(con, "k, city", "k, 'kyiv' AS city")
    np.testing.assert_array_equal(unseen, result(con, "k, city", "k, NULL AS city"))


def test_enums_are_their_text_and_categorical_makes_numbers_codes(con):
    expected = result(con, "k, city")
    as_enum = "k, city::ENUM('pune', 'oslo', 'lima') AS city"
    np.testing.assert_array_equal(result(con, as_enum), expected)
    coded = "k, list_position(['lima', 'oslo', 'pune'], city) * 100 AS city"
    np.testing.assert_allclose(result(con, coded, categorical=["city"]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("key", "name"),
    [
        ("uuid()", "token"),
        ("uuid()::VARCHAR", "token"),
        ("n", "id"),
        ("'C-' || n", "customerId"),
        ("n", "USERID"),
        ("n", "invoiceNo"),
    ],
)
def test_a_key_is_passed_through_and_is_no_feature(con, key, name):
    expected = result(con, "k")
    np.testing.assert_allclose(result(con, f"{key} AS {name}, k"), expected, atol=1e-5)
    assert roles(con, f"{key} AS {name}")[name] == "left out"
    assert name in con.sql(f"FROM {PREDICT}").columns


def test_a_key_is_a_feature_when_listed_or_not_unique(con):
    assert roles(con, "n AS id", features=["id"]) == {"id": "number"}
    assert roles(con, "n % 9 AS store_id, n AS paid") == {"store_id": "number", "paid": "number"}
    assert roles(con, "n / 7 AS key_rate") == {"key_rate": "number"}


def test_structs_and_arrays_are_their_parts(con):
    expected = result(con, "k, city, n % 7 AS a, n % 5 AS b")
    nested = "{'k': k, 'city': city} AS s, [n % 7, n % 5]::FLOAT[2] AS v"
    reordered = "[n % 7, n % 5]::INT[2] AS v, {'CITY': city, 'k': k, 'more': [1]} AS s"
    np.testing.assert_allclose(result(con, nested, reordered), expected, atol=1e-5)
    sides(con, nested, "{'k': k} AS s, [1, 2]::INT[2] AS v")
    refused(con, PREDICT, '"s"."city"')


def test_the_parts_of_a_null_struct_or_array_are_missing(con):
    expected = result(con, f"{GAPS} AS k")
    for nested in ("{'k': k}", "[k]::INT[1]", "{'a': [{'k': k}]::STRUCT(k INT)[1]}"):
        np.testing.assert_allclose(result(con, f"[{nested}][if(n % 13 > 0, 1, 2)] AS k"), expected)


def test_ai_features_says_how_each_column_is_read_and_flags_a_leak(con):
    sides(con, f"n AS id, city, {DAY} AS day, 1 AS one, label::INT * 5 + noise / 10 AS refund, k")
    rows = con.sql("FROM AI_FEATURES(context, exclude := ['k'])").fetchall()
    assert [(row[0], row[2], row[4]) for row in rows] == [
        ("noise", "number", False),
        ("label", "label", None),
        ("id", "left out", None),
        ("city", "category", False),
        ("day", "date", False),
        ("one", "left out", None),
        ("refund", "number", True),
        ("k", "left out", None),
    ]
    assert "key" in rows[2][3]


# The two sides.


def test_query_columns_may_differ_in_order_case_and_number(con):
    expected = result(con, "k, city")
    np.testing.assert_array_equal(
        result(con, "k, city", 'n, city AS "CITY", [1], k AS "K"'), expected
    )


@pytest.mark.parametrize(
    ("context", "query"),
    [
        ("k", "k::DOUBLE"),
        ("k", "k || '.0'"),
        ("k / 1", "k::INT"),
        ("k > 1500", "CASE WHEN k > 1500 THEN 'Yes' ELSE 'no' END"),
        ("CASE WHEN k > 1500 THEN 'yes' ELSE 'no' END", "k > 1500"),
        ("'00' || k // 1000", "k // 1000"),
        ("(k // 1000)::VARCHAR", "(k // 1000)::DOUBLE"),
        ("(k // 1000)::VARCHAR", "k // 1000 || '.0'"),
    ],
)
def test_types_that_differ_between_the_sides_are_cast_without_loss(con, context, query):
    expected = result(con, f"{context} AS c")
    np.testing.assert_array_equal(result(con, f"{context} AS c", f"{query} AS c"), expected)


@pytest.mark.parametrize(
    ("context", "query"),
    [
        ("k", "city"),
        ("k", DAY),
        ("city", "k"),
        (DAY, "k"),
        (DAY, "'03/04/2024'"),
        ("k", "'1,234'"),
        ("k || '%'", "k"),
        ("if(k > 1500, 'M', 'F')", "(k > 1500)::INT"),
        ("[k, n]::INT[2]", "[k, n, 1]::INT[3]"),
    ],
)
def test_types_that_cannot_be_reconciled_are_refused(con, context, query):
    sides(con, f"{context} AS c", f"{query} AS c")
    refused(con, PREDICT, 'Column "c"')


def test_a_missing_or_misspelt_column_is_refused_with_the_nearest_name(con):
    sides(con, "city", "city AS citty")
    refused(con, PREDICT, 'no column "city"', 'Did you mean "citty"')
    for option in ("features", "exclude", "categorical", "partition_by"):
        sql = call("AI_PREDICT", "tabfm-mini", "base", "base", **{option: ["cty"]})
        refused(con, sql, option, 'Did you mean "city"')


def test_a_name_that_occurs_twice_is_refused(con):
    joined = "SELECT * FROM base a JOIN base b ON a.n = b.n"
    refused(
        con, call("AI_PREDICT", "tabfm-mini", joined, "base"), 'context has two columns named "n"'
    )
    refused(
        con, call("AI_PREDICT", "tabfm-mini", "base", joined), 'query has two columns named "n"'
    )
    sides(con, "k", "k, 1 AS Predicted_Label")
    refused(con, f"SELECT predicted_label FROM {PREDICT}", '"predicted_label"', "EXCLUDE")


@pytest.mark.parametrize(
    "name",
    ["a b", 'say "hi"', "a.b", "select", "'); DROP TABLE base; --", r"\0 $x {y}", "É", "c", "row"],
)
def test_names_stay_names(con, name):
    expected = result(con, "k")
    quoted = '"' + name.replace('"', '""') + '"'
    found = result(con, f"k AS {quoted}", features=["noise", name])
    np.testing.assert_array_equal(found, expected)
    renamed = f"SELECT noise, k, label AS {quoted} FROM base WHERE n < 90"
    found = predict(con, renamed, "FROM base WHERE n >= 90", label_col=name, n_ensembles=2)
    np.testing.assert_array_equal(found, expected)


def test_a_context_without_labelled_rows_is_refused(con):
    for context in (
        "FROM base WHERE n < 0",
        "SELECT k, NULL AS label FROM base",
        "SELECT k, ' ' AS label FROM base",
    ):
        refused(con, call("AI_PREDICT", "tabfm-mini", context, "base"), "no rows", '"label"')


def test_sizes_in_mixed_units_are_categories(con):
    sizes = "(1 + k % 8) / 2 || [' OZ', ' LB', ' FL OZ', 'ML'][1 + n % 4]"
    assert roles(con, f"{sizes} AS c") == {"c": "category"}


def test_a_list_of_text_is_the_tags_that_a_row_has(con):
    tags = (
        "list_filter([if(label, 'sale', NULL), city, if(n % 2 = 0, 'new', NULL)], lambda t: t > '')"
    )
    expected = result(con, f"{tags} AS c")
    assert accuracy(con, expected) == 1 and roles(con, f"{tags} AS c") == {"c": "tags"}
    respelt = f"list_reverse(list_transform({tags}, lambda t: upper(t))) || [NULL] AS c"
    np.testing.assert_array_equal(result(con, f"{tags} AS c", respelt), expected)
    assert len(result(con, f"{tags} AS c", "if(n % 2 = 0, [], NULL) AS c")) == 30


def test_a_map_of_numbers_is_a_column_for_each_key(con):
    entries = "MAP {city: 1, 'size': k}"
    spread = "(city = 'lima')::INT AS a, (city = 'oslo')::INT AS b, (city = 'pune')::INT AS c, k"
    expected = result(con, spread, model="linear")
    assert accuracy(con, expected) > 0.8 and roles(con, f"{entries} AS c") == {"c": "map"}
    reordered = "MAP {'unseen': 5, 'size': k, city: 1} AS c"
    found = result(con, f"{entries} AS c", reordered, model="linear")
    np.testing.assert_allclose(found, expected, atol=0.02)
    assert np.isfinite(result(con, f"{entries} AS c", "if(n % 2 = 0, MAP {}, NULL) AS c")).all()


def test_ai_features_says_refused_for_a_pool_that_is_divided(con):
    found = roles(con, "[k] AS a, k AS b", max_context=20, support="nearest")
    assert found == {"a": "refused", "b": "number"}


def test_a_query_with_no_known_category_is_remarked_on(con, caplog):
    result(con, "k, city", "k, upper(city) AS city")
    assert "no value of" not in caplog.text
    result(con, "k, city", "k, city[1] AS city")
    assert 'no value of "city" occurs in the context' in caplog.text
