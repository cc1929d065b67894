"""Which task a label poses, and how its values come back."""

import duckdb
import numpy as np
import pytest
from helpers import call, predict, refused


def labelled(con, label, rows=60):
    con.execute(f"""
        CREATE OR REPLACE TABLE t AS
        SELECT n / 1 AS x, (hash(n) % 7)::INT AS y, {label} AS label FROM range({rows}) r(n)""")


def outputs(con, **options):
    sql = call("AI_PREDICT", "tabfm-mini", "t", "t", **options)
    return con.sql(f"SELECT COLUMNS('predicted') FROM {sql}")


@pytest.mark.parametrize(
    ("label", "options"),
    [
        ("n < 30", {}),
        ("if(n < 30, 'b', 'a')::ENUM('b', 'a', 'unused')", {}),
        ("if(n < 30, 'nan', 'NULL')", {}),
        ("if(n < 30, 'größer 漢', 'it''s, {a=b}')", {}),
        ("if(n < 30, '007', '7')", {}),
        ("md5((n < 30)::VARCHAR)::UUID", {}),
        ("(n // 30)::TINYINT", {"task": "classification"}),
        ("(n // 30)::HUGEINT + (1::HUGEINT << 100)", {"task": "classification"}),
        ("(n // 30 / 10)::FLOAT", {"task": "classification"}),
        ("(n // 30 / 10)::DECIMAL(18, 10)", {"task": "classification"}),
    ],
)
def test_classes_come_back_with_their_own_type_and_spelling(con, label, options):
    labelled(con, label)
    own = str(con.table("t").types[-1])
    found = outputs(con, **options)
    assert [str(t) for t in found.types] == [own, f"MAP({own}, DOUBLE)"]
    rows, truth = found.fetchall(), con.sql("SELECT label FROM t").fetchall()
    assert [rows[5][0], rows[55][0]] == [truth[5][0], truth[55][0]]
    assert set(rows[0][1]) == {row[0] for row in truth}


@pytest.mark.parametrize("kind", ["FLOAT", "DOUBLE", "DECIMAL(9, 1)"])
def test_fractions_regress(con, kind):
    labelled(con, f"(n // 30)::{kind}")
    assert outputs(con).columns == ["predicted_label"]
    assert predict(con, "t", "t")[[5, 55]] == pytest.approx([0, 1], abs=0.2)


@pytest.mark.parametrize("kind", ["UTINYINT", "INTEGER", "UBIGINT", "HUGEINT"])
def test_whole_numbers_classify_or_regress_by_their_values(con, kind):
    labelled(con, f"(n // 30 * 5)::{kind}")
    assert [str(t) for t in outputs(con).types] == ["DOUBLE", "MAP(DOUBLE, DOUBLE)"]
    value, probs = outputs(con).fetchall()[55]
    assert value == 5 and probs[5] > 0.8
    labelled(con, f"n::{kind}")
    value, probs = outputs(con).fetchall()[30]
    assert value == pytest.approx(30, abs=4) and probs is None


def test_whole_numbers_that_repeat_need_a_task(con):
    labelled(con, "n // 12")
    refused(
        con, "AI_PREDICT('tabfm-mini', t, t)", "task := 'regression'", "task := 'classification'"
    )
    assert predict(con, "t", "t", task="classification").shape == (60, 5)
    assert outputs(con, task="regression").columns == ["predicted_label"]


NOISE = "(hash(n, 5) % 100) / 100"
BY_KIND = "[40, 41, 45, 600, 610, 615, 640, 7000, 7010, 7020, 7100, 7300][1 + n // 50]"


def task_of(con, name, value):
    con.execute(f"""
        CREATE OR REPLACE TABLE t AS
        SELECT n / 1 AS x, 'v' || n // 50 AS vendor, ({value})::INT AS {name}
        FROM range(600) r(n)""")
    try:
        sql = f"FROM AI_FEATURES(t, label_col := '{name}') WHERE role = 'label'"
        return con.sql(sql).fetchall()[0][3]
    except duckdb.InvalidInputException as error:
        return "refused" if "amounts or codes" in str(error) else error


@pytest.mark.parametrize(
    ("name", "value", "task"),
    [
        ("Sale_Price", f"100000 + 5000 * round(n / 10 + 20 * {NOISE})", "regression"),
        ("y", f"10 * round(n / 10 + 20 * {NOISE})", "regression"),
        ("y", f"floor(n / 100 * {NOISE} * 1.5)", "regression"),  # counts
        ("y", "hash(n, 5) % 80", "refused"),  # which nothing predicts
        ("y", "n // 50", "refused"),  # numbered classes
        ("y", "6000 + 10 * (n // 10)", "refused"),  # codes of one length, however orderly
        ("y", BY_KIND, "refused"),
        ("y", "hash(n // 10) % 5000", "refused"),
        ("cost_centre", f"10 * round(n / 10 + 20 * {NOISE})", "refused"),
        ("account_code", "n", "refused"),
        ("cost_element", BY_KIND, "refused"),
        ("revenue_per_account", "n", "regression"),
        ("lines_of_code", "n", "regression"),
    ],
)
def test_whole_numbers_are_regressed_only_where_they_are_clearly_amounts(con, name, value, task):
    assert task_of(con, name, value) == task


def test_classes_that_look_the_same_are_one(con):
    labelled(con, "if(n < 30, 'café', 'bar')")
    expected = outputs(con).fetchall()
    labelled(con, "if(n = 1, 'cafe' || chr(769), if(n < 30, 'café', if(n > 57, ' bar ', 'bar')))")
    assert outputs(con).fetchall() == expected


def test_a_spreadsheet_error_is_no_label(con):
    labelled(con, "if(n % 4 = 0, '#N/A', if(n < 30, 'a', 'b'))")
    np.testing.assert_array_equal(
        predict(con, "t", "t"), predict(con, "FROM t WHERE x % 4 > 0", "t")
    )


@pytest.mark.parametrize("gap", ["NULL", "'nan'::DOUBLE"])
def test_rows_without_a_label_are_left_out(con, gap):
    labelled(con, f"if(n % 4 = 0, {gap}, n / 1)")
    clean = predict(con, "FROM t WHERE x % 4 <> 0", "t")
    np.testing.assert_array_equal(predict(con, "t", "t"), clean)


def test_a_line_of_totals_is_refused(con):
    labelled(con, "n / 1")
    con.execute("INSERT INTO t SELECT sum(x), NULL, sum(label) FROM t")
    refused(con, "AI_PREDICT('tabfm-mini', t, t)", "line of totals", '"label" <> 1770')
    labelled(con, "[1, 1, 1, 1, 4, 0][least(n, 5) + 1] / 1")  # a sum by chance
    assert len(predict(con, "t", "t")) == 60


def test_amounts_written_as_text_regress_when_asked(con):
    labelled(con, "if(n > 0, n * 100.5, NULL)::DOUBLE")
    expected = predict(con, "t", "t")
    labelled(con, "if(n > 0, format('${:,.2f}', n * 100.5::DOUBLE), 'n/a')")
    refused(con, "AI_PREDICT('tabfm-mini', t, t)", "numbers as text", "task := 'regression'")
    np.testing.assert_array_equal(predict(con, "t", "t", task="regression"), expected)


@pytest.mark.parametrize(
    ("label", "words"),
    [
        ("if(n = 3, 'inf'::DOUBLE, n)", ["infinity", "isfinite"]),
        ("'row ' || n", ["looks like an id"]),
        ("DATE '2020-01-01' + n::INT", ["DATE", "date_diff"]),
        ("to_days(n::INT)", ["INTERVAL", "epoch"]),
        ("[n]", ["nested"]),
        ("{'a': n}", ["nested", '"label"."a"']),
        ("['Yes', 'yes ', 'no'][1 + n % 3]", ["'Yes'", "'yes '", "lower(trim("]),
    ],
)
def test_labels_that_cannot_be_predicted_are_refused(con, label, words):
    labelled(con, label)
    refused(con, "AI_PREDICT('tabfm-mini', t, t)", 'Column "label"', *words)


@pytest.mark.parametrize(
    ("label", "rows", "expected"),
    [("'a'", 60, ("a", {"a": 1})), ("0.1::DOUBLE", 60, (0.1,)), ("n + 7", 1, (7, None))],
)
def test_a_single_value_is_that_value(con, label, rows, expected):
    labelled(con, label, rows)
    assert outputs(con).fetchall() == [expected] * rows


@pytest.mark.parametrize(("offset", "unit"), [(1e9, 1e-3), (0, 1e-200), (0, 1e300)])
def test_a_target_keeps_its_resolution_at_any_scale(con, offset, unit):
    labelled(con, "n + 1.0")
    expected = predict(con, "t", "t")
    labelled(con, f"{offset}::DOUBLE + (n + 1) * {unit}::DOUBLE")
    np.testing.assert_allclose((predict(con, "t", "t") - offset) / unit, expected, atol=0.01)


@pytest.mark.parametrize(("classes", "rows"), [(11, 110), (101, 505), (500, 800)])
def test_every_one_of_many_classes_gets_a_probability(con, classes, rows):
    con.execute(f"""
        CREATE TABLE t AS SELECT n % {classes} + hash(n) % 10 / 50 AS x,
        format('{{:03}}', n % {classes}) AS label FROM range({rows}) r(n)""")
    probs = predict(con, "t", f"FROM t LIMIT {classes}", n_ensembles=1)
    assert probs.shape == (classes, classes) and probs.min() > 0
    np.testing.assert_allclose(probs.sum(1), 1)
    assert np.median(np.abs(probs.argmax(1) - np.arange(classes))) <= classes // 200
