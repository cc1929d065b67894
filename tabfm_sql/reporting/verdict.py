"""An evaluation in plain words: how much better than guessing, and how that was tested."""

from __future__ import annotations

import math
from typing import NamedTuple

from tabfm_sql.reporting.page import Row, amount

NOTICEABLE = 0.02  # a smaller share of the error is within the noise of most tests
FEW_ROWS = 100
TOP_SHARE = 0.2  # of the rows, about which the verdict says how many positives they hold


class Verdict(NamedTuple):
    is_good: bool
    headline: str
    details: list[str]


def compare(error: float, baseline: float, rival: str) -> tuple[bool, str]:
    """Whether the error is noticeably the lower, and by how much."""
    if error >= baseline * (1 + NOTICEABLE) and error > 0:
        return False, f"is worse than {rival}"
    if error >= baseline * (1 - NOTICEABLE):
        return False, f"is no better than {rival}"
    return True, f"has {min(1 - error / baseline, 0.99):.0%} less error than {rival}"


def verdict_of(row: Row, gains: list[list[float]] | None) -> Verdict:
    """``row`` is one of AI_EVALUATE's."""
    guess = row["baseline"]
    if row["task"] == "regression":
        errors = (math.sqrt(each["mean_squared_error"]) for each in (row, guess))
        details = [
            f"It is off by {amount(row['mean_absolute_error'])} on average. Always guessing the "
            f"mean is off by {amount(guess['mean_absolute_error'])}."
        ]
    else:
        errors = (each["log_loss"] for each in (row, guess))
        details = [
            f"It is right on {row['accuracy']:.1%} of the rows. Always guessing the commonest "
            f"class is right on {guess['accuracy']:.1%}."
        ]
    if gains:
        share, found = min(gains, key=lambda point: abs(point[0] - TOP_SHARE))
        details.append(
            f"The {share:.0%} of rows that it ranks highest hold {found:.0%} of the class "
            f"“{row['positive']}”."
        )
    details.append(f"It was tested on {row['rows']:,} rows {_how_tested(row['split'])}.")
    if row["rows"] < FEW_ROWS:
        details.append("That is few, so other rows may give quite other figures.")
    error, baseline = errors
    return Verdict(*compare(error, baseline, "guessing"), details)


def _how_tested(split: str) -> str:
    if split == "test table":
        return "of the test table"
    if split == "random":
        return "that it had not seen, held out at random"
    ways = [
        *["from later periods than it had learnt from"] * split.startswith("forward by "),
        *["of entities that it had never seen"] * ("grouped by " in split),
    ]
    return f"{' and '.join(ways)} ({split})"
