"""The HTML report."""

import base64
import html
import re
from xml.etree import ElementTree

import duckdb
import numpy as np
import pytest
from helpers import make_tables
from sklearn.metrics import roc_auc_score

import tabfm_sql
from tabfm_sql import cli
from tabfm_sql.data.metrics import gains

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
    assert "by features or exclude" in page and "Example rows" not in page
    assert "less error than guessing" in page and "20 rows of the test table" in page
    assert not re.search(r'(src|href)="(?!data:)', page)


def test_names_and_values_stay_text(con):
    con.execute(
        f"""CREATE TABLE t AS
            SELECT range / 1 AS "{NASTY}", if(range < 30, ?, ?) AS label FROM range(60)""",
        [NASTY, "plain \x01"],
    )
    report = tabfm_sql.report(con, "tabfm-mini", "t", n_ensembles=1, folds=2, rows=2)
    assert "<script" not in report.html and html.escape(NASTY) in report.html
    assert "almost perfectly by itself" in report.html
    drawn = pictures(report.html)
    assert list(drawn) == ["Gains", "Calibration", "Confusion matrix", "Importance"]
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


def text_of(report):
    return " ".join(re.sub(r"(?s)<style>.*</style>|<[^>]+>", " ", report.html).split())


def test_the_verdict_comes_first_and_says_when_a_model_is_no_good(con):
    noise = "SELECT range AS day, hash(range) % 100 AS x, hash(range, 1) % 2 = 0 AS label"
    page = text_of(tabfm_sql.report(con, "linear", f"{noise} FROM range(600)", time_col="day"))
    assert "linear is no better than guessing" in page[:100]
    assert "from later periods than it had learnt from (forward by day)" in page


def test_two_classes_get_thresholds_and_rows_get_reasons_from_outside_the_context(con, tmp_path):
    con.execute(f"""COPY (SELECT range AS "X", range % 3 AS z, range >= 160 AS "Late"
        FROM range(200)) TO '{tmp_path}/t.csv'""")
    page = text_of(tabfm_sql.report(con, "linear", f"{tmp_path}/t.csv", label_col="late", rows=4))
    assert re.search(r"The 20% of rows that it ranks highest hold (9\d|100)% of the class", page)
    assert "Threshold Flagged Precision Recall Lift" in page
    shown = re.findall(r"(?i)(true|false) (true|false) \d+% X = (\d+)", page)
    assert len(shown) == 4 and all((int(x) >= 160) == (truth == "true") for truth, _, x in shown)
    assert {truth for truth, _, _ in shown} == {"true", "false"}


@pytest.mark.parametrize("seed", range(3))
def test_the_area_under_the_gains_follows_from_the_auc(seed):
    rng = np.random.default_rng(seed)
    chance = rng.random(1000).round(1)
    is_positive = rng.random(1000) < chance**3
    shares, found = np.transpose(gains(chance, is_positive, np.ones(1000)))
    rate, auc = is_positive.mean(), roc_auc_score(is_positive, chance)
    assert np.trapezoid(found, shares) == pytest.approx(rate / 2 + (1 - rate) * auc, abs=1e-3)
