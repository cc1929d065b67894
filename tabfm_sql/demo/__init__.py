"""A small real table, for the demo, the examples and the manual."""

from pathlib import Path

PENGUINS = Path(__file__).with_name("penguins.csv")
