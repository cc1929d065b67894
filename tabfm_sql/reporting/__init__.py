"""One self-contained HTML page on how well a model predicts a table."""

from tabfm_sql.reporting.evaluation import evaluation_report
from tabfm_sql.reporting.page import Report

__all__ = ["Report", "evaluation_report"]
