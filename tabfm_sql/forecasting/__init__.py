"""Forecasts a `series.panel.Panel`. `forecaster.py` is the way in."""
