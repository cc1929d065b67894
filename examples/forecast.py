"""Forecasts two weeks of sales, plots one store's, and writes a report on a backtest.

    python examples/forecast.py    # in a clone, .venv/bin/python after ./run demo

It writes forecast.svg and backtest.html into the current folder.
"""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.dates import DateFormatter
from matplotlib.figure import Figure

import tabfm_sql

con = tabfm_sql.connect()
con.execute(Path(__file__).with_name("sales_data.sql").read_text())
con.execute("""
    CREATE TABLE forecasts AS
    FROM AI_FORECAST('auto', 'sales', label_col := 'units', time_col := 'day',
                     series_by := ['store', 'item'], horizon := 14, future := 'plan')""")

figure = Figure(figsize=(8, 5), layout="constrained")
for axes, item in zip(figure.subplots(3, sharex=True), ["bread", "coffee", "milk"], strict=True):
    own = f"WHERE store = 'north' AND item = '{item}' AND day >= '2025-05-12' ORDER BY day"
    past, ahead = (con.sql(f"FROM {table} {own}").fetchnumpy() for table in ("sales", "forecasts"))
    bounds = ahead["predicted_units_lower"], ahead["predicted_units_upper"]
    axes.plot(past["day"], past["units"], color="black", linewidth=1, label="sold")
    axes.plot(ahead["day"], ahead["predicted_units"], label="forecast")
    axes.fill_between(ahead["day"], *bounds, alpha=0.25, label="80% interval")
    axes.set(ylabel=item, ylim=(0, None))
    axes.xaxis.set_major_formatter(DateFormatter("%d %b"))
figure.legend(*axes.get_legend_handles_labels(), loc="outside upper center", ncols=3)
with rc_context({"svg.fonttype": "none"}):
    figure.savefig("forecast.svg")

series = {"label_col": "units", "time_col": "day", "series_by": ["store", "item"], "horizon": 14}
tabfm_sql.report(con, "auto", "sales", "plan", backtest=True, **series).save("backtest.html")
print("Wrote forecast.svg and backtest.html")
