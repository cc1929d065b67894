"""Following a refusal's advice, once and as written, ends in a prediction with no value lost."""

import re

import duckdb
import pytest
from helpers import refused
from interfaces import ROOT

DAY = "DATE '2024-01-01' + k::INT"
SIGNED = "(k - 900) * 1.25"
GROUPED = f"format('{{:,.2f}}', ({SIGNED})::DOUBLE)"


@pytest.fixture(autouse=True)
def base(con):
    con.execute("""
        CREATE TABLE base AS
        SELECT range AS n, n * 41 % 2400 + 1 AS k, if(n % 3 = 0, 'low', 'high') AS label
        FROM range(60)""")


def follow(con, context, query, *words, **options):
    """The arguments that the refusal ends with, once they have given a prediction for each row."""
    arguments = {"context_query": f"$${context}$$", "query_table": f"$${query}$$"} | options

    def sql():
        return f"AI_PREDICT('linear', {', '.join(f'{k} := {v}' for k, v in arguments.items())})"

    advice = refused(con, sql(), *words).partition("To mend all of this, pass\n")[2]
    arguments |= re.findall(r"(?ms)^    (\w+) := (\$\$.*?\$\$|\[.*?\]|'.*?')(?=,?$)", advice)
    [(missing,)] = con.sql(f"SELECT count(*) - count(predicted_label) FROM {sql()}").fetchall()
    assert missing == 0
    return {name: value.removeprefix("$$").removesuffix("$$") for name, value in arguments.items()}


def values(con, select, column):
    return [row[0] for row in con.sql(f"SELECT {column} FROM ({select}) ORDER BY n").fetchall()]


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        (f"if(n = 30, 'about ', '') || {GROUPED}", SIGNED),
        (f"if(n = 30, 'ca. ', '') || translate({GROUPED}, ',.', '.,')", SIGNED),
        (f"if(n % 2 = 0, '$', '€') || {GROUPED}", SIGNED),
        (f"'Rs. ' || {GROUPED}", SIGNED),
        (f"{SIGNED} || ' m²'", SIGNED),
        ("format('{:,}', k)", "k"),
        ("replace(format('{:,}', k), ',', '.')", "k"),
        ("if(n = 3, '~', '') || k || if(n % 2 = 0, '.5', ',5')", "k + 0.5"),
        ("if(k < 1000, k::VARCHAR, k / 1000 || 'k')", "k"),
        ("if(n % 5 = 0, k || '%', (k / 100)::VARCHAR)", "k / 100"),
        (
            "format('{:02}/{:02}/2024', 1 + n % 12, 1 + k % 12)",
            "make_date(2024, 1 + k % 12, 1 + n % 12)",
        ),
        (f"if(day({DAY}) > 26, strftime({DAY}, '%m/%d/%Y'), strftime({DAY}, '%d/%m/%Y'))", DAY),
        ("strftime(DATE '2024-01-01' + n::INT, '%y/%m/%d')", "DATE '2024-01-01' + n::INT"),
        (f"strftime({DAY}, '%b-%y')", f"date_trunc('month', {DAY})::DATE"),
        (f"strftime({DAY}, '%a %b %d 00:00:00 %Y')", f"({DAY})::TIMESTAMP"),
        (f"strftime({DAY}, '%Y-%m-%d 00:00:00 EST')", f"({DAY})::TIMESTAMP"),
        (
            "strftime(DATE '1900-01-01' + to_seconds(k * 1800 % 86400), '%-I:%M %p')",
            "DATE '1900-01-01' + to_seconds(k * 1800 % 86400)",
        ),
    ],
)
def test_a_suggested_cast_keeps_every_value(con, written, meant):
    table = f"SELECT n, {written} AS c, label FROM base"
    mended = follow(con, table, table, 'Column "c"')
    for side in ("context_query", "query_table"):
        found = values(con, mended[side], "c")
        is_number = isinstance(found[0], float)
        expected = values(con, "FROM base", f"({meant}){'::DOUBLE' * is_number}")
        assert found == (pytest.approx(expected) if is_number else expected)


def test_what_stands_beside_a_number_is_kept_as_a_column(con):
    context = "SELECT n, if(n % 2 = 0, '$', '€') || k AS c, label FROM base"
    mended = follow(con, context, "SELECT n, k AS c FROM base")
    assert values(con, mended["context_query"], "c_unit")[:2] == ["$", "€"]


@pytest.mark.parametrize(
    ("stray", "rows"),
    [
        ("'NA'", 59),
        ("'?'", 59),
        ("'Low '", 60),
        ("'low.'", 60),
        ("'lo' || chr(8203) || 'w'", 60),
        ("'ｌｏｗ'", 60),  # noqa: RUF001
    ],
)
def test_a_stray_label_is_mended(con, stray, rows):
    context = f"SELECT n, k, if(n = 3, {stray}, label) AS label FROM base"
    labels = values(con, follow(con, context, "base", 'Column "label"')["context_query"], "label")
    assert len(labels) == rows and set(labels) == {"low", "high"}


@pytest.mark.parametrize("header", ["'Answer', 'Answer', 'Answer'", "'a', 'b', 'label'"])
def test_a_second_header_is_left_out(con, header):
    rows = "SELECT n, 'x' || n % 2 AS a, 'y' || n % 5 AS b, label FROM base"
    mended = follow(con, f"{rows} UNION ALL SELECT NULL, {header}", rows, "second header")
    assert values(con, mended["context_query"], "n") == list(range(60))


@pytest.mark.parametrize(
    ("context", "words"),
    [
        ("SELECT n, k, n % 4 AS label FROM base", "amounts or codes"),
        ("SELECT n, k, k || '.5%' AS label FROM base", "numbers as text"),
        ("SELECT n, k, format('{:,}', k) AS label FROM base", "decimal mark"),
        ("SELECT n, k, if(n = 3, 'inf'::DOUBLE, k) AS label FROM base", "infinity"),
        ("SELECT n, sum(k) AS label FROM base GROUP BY ROLLUP (n)", "line of totals"),
    ],
)
def test_a_label_that_is_refused_is_mended(con, context, words):
    kept = values(con, follow(con, context, "base", words)["context_query"], "label")
    assert len(kept) >= 59 and None not in kept


def test_one_refusal_names_every_cause(con):
    context = """
        SELECT n, k, [k] AS a, MAP {k: k} AS b, format('{:,}', k) AS c, 'Rs. ' || k / 8 AS d,
            if(n = 3, 'NA', if(n = 4, 'High', label)) AS label FROM base -- a remark"""
    named = (*(f'Column "{name}"' for name in "abcd"), "'NA'", "'High'")
    mended = follow(con, context, context, *named, exclude="['k']")
    assert mended["exclude"] == "['k', 'a', 'b']"


def test_every_fault_of_the_query_is_named_at_once(con):
    context = f"SELECT n, k, n % 7 AS m, {DAY} AS day, label FROM base"
    mended = follow(con, context, "SELECT n, k FROM base", '"m"', '"day"')
    assert mended["exclude"] == "['m', 'day']"
    query = (
        f"SELECT n, format('{{:,}}', k) AS k, 1 AS m, strftime({DAY}, '%m/%d/%Y') AS day FROM base"
    )
    mended = follow(con, context, query, 'Column "k"', 'Column "day"')
    assert values(con, mended["query_table"], "(k, day)") == values(con, context, "(k, day)")


def test_advice_for_files_reads_their_text_again(con, tmp_path):
    context, query = tmp_path / "flats.csv", tmp_path / "new.csv"
    rows = (
        f"{n};{n * 30:,};{1 + n % 12:02}/03/2025;{n > 30}\n".replace(",", ".") for n in range(60)
    )
    context.write_text("n;rent;day;label\n" + "".join(rows))
    query.write_text("n;rent;day\n1;1.200;01/04/2025\n")
    mended = follow(con, context, query, 'Column "rent"', 'Column "day"')
    assert values(con, mended["context_query"], "rent") == list(range(0, 1800, 30))
    assert values(con, mended["query_table"], "rent") == [1200]
    mended = follow(con, context, query, 'Column "day"', time_col="'day'", exclude="['rent']")
    assert {day.month for day in values(con, mended["context_query"], "day")} == {3}


@pytest.mark.parametrize(
    "arguments",
    [
        "(SELECT k, label FROM base), base",
        "base, base, seed := (SELECT 1)",
        "TABLE base, base",
        "base, base, label := 'k'",
    ],
)
def test_duckdbs_own_errors_are_in_the_manual(con, arguments):
    with pytest.raises(duckdb.Error) as caught:
        con.sql(f"FROM AI_PREDICT('linear', {arguments})")
    words = str(caught.value).splitlines()[0].replace('"TABLE"', '"SELECT"')
    assert f"`{words}`" in (ROOT / "docs" / "errors.md").read_text("utf-8")
