"""The sizes that a network takes from its table."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class Sizes:
    numbers: int  # columns
    categories: int  # columns
    levels: int  # of the largest category
    bins: int  # of each number's piecewise-linear encoding
    outputs: int
    references: int  # the training rows that SAINT attends to
