"""A CSV passed by path is read as it was saved, and its query file as the context was."""

import gzip
from datetime import date, timedelta
from itertools import product

import pytest
from helpers import call, refused

import tabfm_sql

HEADER = "day,shop,units,price,member,label"
DAYS = [date(2025, 1, 1) + timedelta(5 * n) for n in range(60)]
LINES = [
    f"{day},{['Bo’s', 'Müller', 'NA'][n % 3]},{n * 37 % 50},{n}.25,{n % 4 == 0},{'ab'[n > 25]}"  # noqa: RUF001
    for n, day in enumerate(DAYS)
]
CLEAN = "\n".join([HEADER, *LINES, ""])


@pytest.fixture
def save(tmp_path):
    def save(content, name="context.csv"):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


def support(con, context, **options):
    found = con.sql(f"FROM {call('AI_SUPPORT', 'linear', context, **options)}")
    return found.types, found.fetchall()


def predictions(con, context, query, **options):
    return con.sql(f"FROM {call('AI_PREDICT', 'linear', context, query, **options)}")


def test_a_clean_file_keeps_duckdbs_types_and_its_hash(con, save):
    more = "2025-01-02T03:04:05,2025-01-02 03:04:05+02,12:30,007,1e-3,2025/01/02,1.250"
    path = save("\n".join([f"{HEADER},a,b,c,d,e,f,g", *(f"{line},{more}" for line in LINES)]))
    by_path, by_duckdb = (
        predictions(con, side, side, provenance=True) for side in (path, f"FROM read_csv('{path}')")
    )
    assert by_path.types == by_duckdb.types
    assert (
        by_path.select("* EXCLUDE (b)").fetchall() == by_duckdb.select("* EXCLUDE (b)").fetchall()
    )


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("excel.csv", CLEAN.encode("cp1252")),
        ("unicode.txt", CLEAN.replace(",", "\t").encode("utf-16")),
        ("packed.csv.gz", gzip.compress(CLEAN.encode("cp1252"))),
        ("plots.data", CLEAN),
        ("it's [1].csv", CLEAN),
        ("line ends.csv", CLEAN.replace("a\n", "a\r\n")),
        ("spaces.csv", CLEAN + "  \n"),
        ("title.csv", "Sales,,,,,\n\n,,,,,\nSaved,2025-01-01,,,,\n" + CLEAN),
        ("padded.csv", CLEAN.replace(",", ", ")),
        ("joined.csv", "\n".join([HEADER, *LINES[:30], HEADER, *LINES[30:]])),
        ("units.csv", "\n".join([HEADER, "date,,pieces,EUR,,class", *LINES])),
        ("footer.csv", CLEAN + "Checked,,by Kim,,,\n"),
    ],
    ids=lambda value: value if len(value) < 20 else "",
)
def test_a_file_as_people_save_it_gives_the_clean_rows(con, save, name, content):
    assert support(con, save(content, name)) == support(con, save(CLEAN))


def test_a_space_after_the_delimiter_is_dropped_beside_quoted_cells(con, save):
    path = save('n, note\n1, a\n2, "b, c"\n3, \n4, d\n')
    notes = con.sql(f"SELECT note FROM tabfm_read_csv('{path}')").fetchall()
    assert notes == [("a",), ("b, c",), (None,), ("d",)]


def test_words_for_a_gap_are_null_only_among_typed_cells(con, save):
    marked = save(CLEAN + "NA,NA,-,#N/A,n/a,a\n", "marked.csv")
    assert support(con, marked) == support(con, save(CLEAN + ",NA,,,,a\n"))


def test_cells_past_the_rows_that_duckdb_samples_count(con, save):
    path = save("n,flag,code,note\n" + "1,t,5,x\nN/A,f,6,y\n" * 11_000 + '1.5,NA,A7,"a, b"\n')
    rows = con.sql(f"FROM tabfm_read_csv('{path}')").fetchall()
    assert [rows[0], rows[-1]] == [(1.0, True, "5", "x"), (1.5, None, "A7", "a, b")]


def test_the_context_says_which_part_of_the_querys_date_is_the_day(con, save):
    def predicted(form):
        rows = "".join(f"{day:{form}},{n}.5\n" for n, day in enumerate(DAYS))
        query = save(f"day\n{date(2025, 9, 1):{form}}\n{date(2025, 9, 2):{form}}\n", "query.csv")
        return predictions(con, save("day,label\n" + rows), query).fetchall()

    expected = pytest.approx([value for _, value in predicted("%Y-%m-%d")])
    for form in ("%d/%m/%Y", "%m/%d/%Y"):
        days, values = zip(*predicted(form), strict=True)
        assert list(values) == expected and days[0] == f"{date(2025, 9, 1):{form}}"


@pytest.mark.parametrize("form", ["%d.%m.%y", "%m/%d/%Y", "%d %b %Y", "%d/%m/%Y 09:30:15.25"])
def test_as_of_cuts_a_time_col_in_any_spelling(con, save, form):
    path = save("day;n;label\n" + "".join(f"{d:{form}};{n};{n}.5\n" for n, d in enumerate(DAYS)))
    _, rows = support(con, path, time_col="day", as_of="2025-03-01")
    assert sorted(row[1] for row in rows) == list(range(12))


@pytest.mark.parametrize(
    ("values", "batch", "passed"),
    [
        (["M", "F"], "F", "F"),
        (["T", "F"], "F", False),
        (["12,5", "1.050,5"], "1.050", "1.050"),
        (["12.5", "1.125"], "1.125", 1.125),
        (["7", "NA", "EU"], "NA", "NA"),
    ],
)
def test_a_query_file_is_read_as_the_context_is(con, save, values, batch, passed):
    rows = (f"{values[n % len(values)]};{n % 7};{'ab'[n % len(values) == 1]}\n" for n in range(42))
    query = save(f"c;n\n{batch};1\n{batch};2\n", "query.csv")
    found = predictions(con, save("c;n;label\n" + "".join(rows)), query).fetchall()
    assert [(row[0], row[2]) for row in found] == [(passed, "b")] * 2


def test_a_query_files_keys_are_text_where_the_contexts_are(con, save):
    rows = (f"{['A7', '12'][n % 2]},{n},{'ab'[n % 2]}\n" for n in range(20))
    context, query = save("shop,n,label\n" + "".join(rows)), save("shop,n\n12,1\n", "query.csv")
    assert predictions(con, context, query, partition_by=["shop"]).fetchall()[0][:3] == (
        "12",
        1,
        "b",
    )


@pytest.mark.parametrize(("line", "rows"), [("#N/A,y", [(None, "y")]), ("# a remark", [])])
def test_only_a_line_that_is_no_row_is_a_comment(con, save, line, rows):
    path = save("a,b\n" + "1,x\n" * 9 + f"{line}\n2,z\n")
    assert con.sql(f"FROM tabfm_read_csv('{path}')").fetchall() == [(1, "x")] * 9 + rows + [
        (2, "z")
    ]


def test_unknown_beside_yes_and_no_is_an_answer(con, save):
    path = save("a,b\nyes,yes\nno,no\nunknown,NA\n")
    assert con.sql(f"FROM tabfm_read_csv('{path}')").fetchall()[2] == ("unknown", None)


def test_every_spelling_that_counts_as_a_timestamp_keeps_its_value(con, save):
    days = ["2024-02-29", "2024.2.29", "2024/02-29"]
    times = [" 9:30", "T09:30:00", "t09:30:00.0"]
    zones = ["Z", " z", "UTC", " UTC", "+00", " +0000", " -00:00"]
    for ends in ([""], zones):
        path = save("t,n\n" + "".join(f"{''.join(p)},1\n" for p in product(days, times, ends)))
        found = con.sql(f"SELECT DISTINCT epoch(t) FROM tabfm_read_csv('{path}')").fetchall()
        assert found == [(1709199000,)]


@pytest.mark.parametrize(
    "cells",
    [
        ["2023.2.3", "2023.2.29"],
        ["2023.1.31", "2023.11.31"],
        ["NO", "NA"],
        [0, 2.151, 1.166],
    ],
)
def test_cells_that_only_resemble_another_type_are_kept(con, save, cells):
    path = save("a,n\n" + "".join(f"{cell},1\n" for cell in cells))
    assert con.sql(f"SELECT list(a) FROM tabfm_read_csv('{path}')").fetchall() == [(cells,)]


@pytest.mark.parametrize(
    "lines",
    [
        ["0,1,2,label", *(f"{n % 2},{1 - n % 2},{n % 3},{n}.5" for n in range(30))],
        ["A,B", *(f"{'AB'[n % 2]},{'ABC'[n % 3]}" for n in range(30))],
        ["lead,zinc,label", *(f"{n},{n},dirty" if n % 25 else "ND,ND,clean" for n in range(30))],
    ],
)
def test_rows_that_resemble_a_header_are_kept(con, save, lines):
    path = save("\n".join(lines))
    assert len(con.sql(f"FROM tabfm_read_csv('{path}', label_col := 'label')").fetchall()) == 30


def test_not_applicable_beside_yes_and_no_may_be_a_class(con, save):
    answers = ["Yes", "No", "N/A"]
    path = save("x,label\n" + "".join(f"{n},{answers[n // 20]}\n" for n in range(60)))
    refused(con, call("AI_PREDICT", "linear", path, path), "N/A")
    found = predictions(con, path, path, task="classification").select("predicted_label")
    assert {name for (name,) in found.fetchall()} == {*answers}


def test_a_changed_file_and_a_glob_are_read_anew(con, save):
    path = save("a,b\n950,x\n", "part1.csv")
    con.execute(
        f"PREPARE rows AS FROM tabfm_read_csv('{path.replace('part1', 'part*')}')"
    ).fetchall()
    assert con.execute("EXECUTE rows").fetchall() == [(950, "x")]
    save("a,b\n1.050,y\n", "part2.csv")
    assert con.execute("EXECUTE rows").fetchall() == [("950", "x"), ("1.050", "y")]


def test_an_encoding_can_be_named(con, save):
    path = save("город,n\nМосква,1\n".encode("cp1251"))  # noqa: RUF001
    rows = con.sql(f"FROM tabfm_read_csv('{path}', encoding := 'cp1251')").fetchall()
    assert rows == [("Москва", 1)]
    refused(con, f"tabfm_read_csv('{path}', encoding := 'utf-8')", "not text in utf-8", "cp1251")


def test_a_line_with_other_fields_is_named(con, save):
    long = save(CLEAN.replace("30.25", "30,25"), "long.csv")
    refused(con, call("AI_SUPPORT", "linear", long), "Line 32", "7 field", "quotes")
    short = save(CLEAN + "Source: the till\n")
    message = refused(con, call("AI_SUPPORT", "linear", short), "Line 62", "null_padding")
    assert (
        support(con, message.split("$$")[1])[1][0][1:]
        == support(con, save(CLEAN, "b.csv"))[1][0][1:]
    )


def test_without_external_access_python_opens_no_file(save, tmp_path, monkeypatch):
    path = save(CLEAN.replace("2025-01-01", "01/01/2025"))
    monkeypatch.setattr("tabfm_sql.udf.csv_sql.scan_csv", lambda file: pytest.fail("scanned"))
    with tabfm_sql.connect() as con:
        con.execute(f"SET allowed_directories = ['{tmp_path}']; SET enable_external_access = false")
        assert len(support(con, path)[1]) == 60
        refused(con, f"tabfm_read_csv('{path}')", "enable_external_access")
