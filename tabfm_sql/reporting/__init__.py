"""One self-contained HTML page on how well a model predicts a table, or forecasts series."""

from tabfm_sql.reporting.backtest import backtest_report
from tabfm_sql.reporting.evaluation import evaluation_report
from tabfm_sql.reporting.page import Report

__all__ = ["Report", "backtest_report", "evaluation_report"]
