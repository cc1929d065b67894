"""AI_BACKTEST, its report, and the example that shows both."""

import base64
import html
import re
import runpy
from datetime import date

import numpy as np
import pytest
from forecasts import forecast, series_call, store_daily, weekly_sales
from helpers import refused
from interfaces import ROOT

import tabfm_sql
from tabfm_sql import cli
from tabfm_sql.errors import ArgumentError

pytestmark = pytest.mark.usefixtures("quick_models")
SERIES = {"label_col": "y", "time_col": "t", "horizon": 7}
BY_ID = {"series_by": "id", "backtest": True, "folds": 1}
NASTY = "<script>alert(1)</script> $x^$ {{ 7*7 }}"


def backtest(con, model="ridge", **options):
    sql = series_call(model=model, function="AI_BACKTEST", series_by="id", horizon=7, **options)
    return con.sql(f"FROM {sql}").to_arrow_table().to_pylist()


def text_of(page):
    return " ".join(html.unescape(re.sub(r"(?s)<style>.*</style>|<[^>]+>", " ", page)).split())


def test_each_fold_is_the_forecast_that_was_possible_then(con):
    y = weekly_sales(3, 70)
    store_daily(con, y=y)
    rows = backtest(con, ["ridge", "tree"], folds=2)
    assert [(row["model"], row["id"], row["folds"], row["rows"]) for row in rows] == [
        (model, series, 2, 14) for model in ("ridge", "tree") for series in range(3)
    ]
    then = [forecast(con, series_by="id", horizon=7, as_of=f"2024-{d}") for d in ("02-26", "03-04")]
    row, actual = rows[0], y[0, 56:]
    predicted, lower, upper, times = (
        np.r_[then[0][name][:7], then[1][name][:7]]
        for name in ("predicted_y", "predicted_y_lower", "predicted_y_upper", "t")
    )
    assert [point["time"] for point in row["forecasts"]] == list(times)
    assert [point["predicted"] for point in row["forecasts"]] == pytest.approx(predicted)
    errors = predicted - actual
    scales = np.repeat([np.abs(y[0, 7:end] - y[0, : end - 7]).mean() for end in (56, 63)], 7)
    expected = {
        "mean_absolute_error": np.abs(errors).mean(),
        "root_mean_squared_error": np.sqrt((errors**2).mean()),
        "mean_absolute_scaled_error": np.abs(errors / scales).mean(),
        "weighted_absolute_percentage_error": np.abs(errors).sum() / actual.sum(),
        "bias": errors.mean(),
        "coverage": ((lower <= actual) & (actual <= upper)).mean(),
        "interval_width": (upper - lower).mean(),
    }
    assert {name: row[name] for name in expected} == pytest.approx(expected)
    assert row["baseline"]["bias"] == pytest.approx((y[0, 49:63] - actual).mean())


def test_no_series_learns_from_another_what_happened_after_the_cut(con):
    y = weekly_sales(7, 75)
    y[1:, 70:] = y[4, 66:] = y[5, 40:] = y[6, :64] = np.nan
    store_daily(con, y=y)
    rows = backtest(con, folds=1)
    assert [row["rows"] for row in rows] == [7, 7, 7, 7, 3, 0, 0]
    assert rows[5]["forecast_status"].startswith("no backtest: it has no values at the times")
    then = forecast(con, series_by="id", horizon=7, as_of="2024-03-04")
    points = [point for row in rows for point in row["forecasts"]]
    assert [point["time"] for point in points] == then["t"][:31]
    assert [point["predicted"] for point in points] == pytest.approx(then["predicted_y"][:31])


def test_a_series_that_is_too_short_has_a_row_that_says_so(con):
    y = weekly_sales(3, 30)
    y[1, :25] = y[2] = np.nan
    store_daily(con, y=y)
    rows = backtest(con, folds=1)
    assert [row["mean_absolute_error"] is None for row in rows] == [False, True, True]
    assert [row["forecast_status"][:11] for row in rows] == ["ok", "no backtest", "no forecast"]
    page = text_of(tabfm_sql.report(con, "ridge", "history", **SERIES, **BY_ID).html)
    assert "1 of 3 series could not be tested. For id 1: it needs 9 steps" in page
    untested = tabfm_sql.report(con, "ridge", "FROM history WHERE id = 1", **SERIES, **BY_ID)
    assert "1 of 1 series could not be tested" in text_of(untested.html)[:100]
    refused(con, series_call(function="AI_BACKTEST", folds=0), "folds must be")


def test_the_command_s_verdict_has_the_figures_of_the_backtest(con, tmp_path):
    store_daily(con, y=weekly_sales(8, 70))
    con.execute(f"COPY history TO '{tmp_path}/history.parquet'")
    flags = "--backtest --label-col y --time-col t --series-by id --horizon 7 --against tree"
    flags += " --folds 2"
    arguments = ["ridge", f"{tmp_path}/history.parquet", "-o", f"{tmp_path}/out.html"]
    assert cli.main(["report", *arguments, *flags.split()]) == 0
    page, rows = (tmp_path / "out.html").read_text(), backtest(con, folds=2)
    pairs = [[each["mean_absolute_error"] for each in (row, row["baseline"])] for row in rows]
    ours, naive = np.transpose(pairs)
    verdict = text_of(page)[:450]
    assert f"ridge has {1 - ours.sum() / naive.sum():.0%} less error than repeating" in verdict
    assert f"beats the baseline on {(ours < naive).sum()} of 8 series" in verdict
    assert f"held {np.mean([row['coverage'] for row in rows]):.0%} of the actual" in verdict
    assert "112 values, forecast from 2 earlier points" in verdict
    titles = re.findall(r'alt="([^"]+)"', page)
    assert titles == [*(f"id {at}" for at in np.argsort(-ours)[:6]), "Error by step"]
    assert "tree" in base64.b64decode(re.findall('base64,([^"]+)', page)[-1]).decode()


def test_the_report_keeps_names_as_text_and_says_when_a_model_is_no_good(con):
    con.execute(
        """CREATE TABLE history AS
        SELECT ? AS id, DATE '2024-01-01' + range::INT AS t, range % 7 AS y FROM range(60)""",
        [NASTY],
    )
    options = SERIES | BY_ID | {"as_of": date(2024, 2, 20)}
    page = tabfm_sql.report(con, "ridge", "history", **options).html
    assert "<script" not in page and NASTY in text_of(page)
    assert re.search("ridge is (no better|worse) than repeating the last 7 steps", text_of(page))
    with pytest.raises(ArgumentError, match="Add --backtest"):
        tabfm_sql.report(con, "ridge", "history", series_by="id")
    with pytest.raises(ArgumentError, match="AI_BACKTEST has no option rows"):
        tabfm_sql.report(con, "ridge", "history", rows=3, **options)


def test_the_example_plots_forecasts_and_writes_a_report(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runpy.run_path(ROOT / "examples/forecast.py")
    assert "80% interval" in (tmp_path / "forecast.svg").read_text()
    page = text_of((tmp_path / "backtest.html").read_text())
    assert re.search(r"auto has [4-7]\d% less error", page) and "Orange is the forecast" in page
