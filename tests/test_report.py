"""The HTML report."""

import base64
import html
import re
from xml.etree import ElementTree

import duckdb
import pytest
from helpers import make_tables

import tabfm_sql
from tabfm_sql import cli

NASTY = "<script>alert(1)</script> $x^$ & {{ 7*7 }}"


def pictures(page):
    found = re.findall(r'<img src="data:image/svg\+xml;base64,([^"]+)" alt="([^"]+)"', page)
    return {title: ElementTree.fromstring(base64.b64decode(data)) for data, title in found}


def test_the_command_writes_a_page_with_the_metrics_that_sql_gives(con, tmp_path):
    with duckdb.connect(tmp_path / "own.duckdb") as own:
        make_tables(own, columns=3, classes=0)
    make_tables(con, columns=3, classes=0)
    arguments = [
        "report",
        "tabfm-mini",
        "context",
        "query",
        "--database",
        str(tmp_path / "own.duckdb"),
    ]
    options = ["--n-ensembles", "1", "--exclude", "x1", "-o", str(tmp_path / "out.html")]
    assert cli.main([*arguments, *options]) == 0
    page = (tmp_path / "out.html").read_text()
    [scores] = con.sql("""SELECT mean_absolute_error, baseline.mean_absolute_error
        FROM AI_EVALUATE('tabfm-mini', context, query,
            n_ensembles := 1, exclude := ['x1'])""").fetchall()
    assert all(f">{score:.3g}" in page for score in scores)
    assert list(pictures(page)) == ["Residuals", "Importance"]
    assert "by features or exclude" in page
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_names_and_values_stay_text(con):
    con.execute(
        f"""CREATE TABLE t AS
            SELECT range / 1 AS "{NASTY}", if(range < 30, ?, ?) AS label FROM range(60)""",
        [NASTY, "plain \x01"],
    )
    report = tabfm_sql.report(con, "tabfm-mini", "t", n_ensembles=1, folds=2)
    assert "<script" not in report.html and html.escape(NASTY) in report.html
    assert "almost perfectly by itself" in report.html
    drawn = pictures(report.html)
    assert list(drawn) == ["Calibration", "Confusion matrix", "Importance"]
    for title in ("Confusion matrix", "Importance"):
        assert not any(element.tag.endswith("script") for element in drawn[title].iter())
        assert NASTY[:21] in "".join(drawn[title].itertext())
    inline = report._repr_html_()
    assert inline.startswith("<iframe sandbox") and inline.count("<") == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [(["--folds", "1"], "folds must be"), (["-o", "data.csv"], "--output must be an .html")],
)
def test_bad_arguments_write_nothing(tmp_path, monkeypatch, capsys, options, words):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["report", "tabfm-mini", "SELECT 1 AS label", *options]) == 1
    assert words in capsys.readouterr().err
    assert list(tmp_path.glob("*.*")) == []
