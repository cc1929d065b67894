"""Claimed against true error, and promised against true coverage, where rows are not independent.

The claim is AI_EVALUATE's, from the context alone. The truth is AI_PREDICT's on rows that were kept
apart: new entities, or the next period. "By hand" is the best error that a user gets by excluding
columns or deduplicating rows, with the search for groups turned off.
"""

from __future__ import annotations

import argparse
from dataclasses import dataclass, field
from functools import partial

import numpy as np
import pandas as pd

from benchmarks.harness import connect, print_header, print_row
from benchmarks.tables import load
from testkit import scenarios
from testkit.calls import call, store

COVERAGE = 0.9


@dataclass(frozen=True)
class Case:
    make: object  # from a seed to a context and a query
    options: dict = field(default_factory=dict)
    by_hand: tuple[str, ...] = ()  # other contexts
    claim: str | None = ""  # the struct of AI_EVALUATE that has the claim; None if it makes none
    repeats: int = 1  # for each seed, since one series is as good as one row


def joined(name: str, seed: int):
    """300 rows of a real table, each joined to four generated lines."""
    table = load(name).sample(frac=1, random_state=seed).head(1300)
    table, rng = table.assign(order_id=np.arange(len(table))), np.random.default_rng(seed)
    sides = pd.concat([table[:300]] * 4), table[300:]
    return [side.assign(qty=rng.integers(1, 20, len(side))) for side in sides]


def by_mix(seed: int):
    """The samples of one mix of concrete, at several ages, are all on one side."""
    table = load("concrete")
    mix = table.groupby(list(table.columns[:7])).ngroup()
    is_new = np.random.default_rng(seed).random(mix.max() + 1)[mix] < 0.3
    table = table.assign(mix_id=mix)
    return table[~is_new], table[is_new]


def flights(seed: int):
    """2,000 flights from before a month, and 1,000 of that month. December is the first seed's."""
    table, month = load("flights"), 12 - seed % 6
    day = pd.to_datetime(table[["month", "day"]].assign(year=2013))
    rows = table.drop(columns=["month", "day", "weekday"]).assign(day=day)
    before, within = rows[table["month"] < month], rows[table["month"] == month]
    return before.sample(2000, random_state=seed), within.sample(1000, random_state=seed)


def computer_prices(seed: int):
    """Prices of up to two years, and those of the next four months."""
    table, cut = load("computer_prices").sample(2500, random_state=seed), 24 - seed % 6
    return table[table["trend"] <= cut], table[table["trend"].between(cut + 1, cut + 4)]


def shuffled(name: str, seed: int):
    table = load(name).sample(frac=1, random_state=seed)
    return table[:2000], table[2000:4000]


def without(*columns: str) -> str:
    return f"SELECT * EXCLUDE ({', '.join(columns)}) FROM context"


def one_each(key: str) -> str:
    return f"{without(key)} QUALIFY row_number() OVER (PARTITION BY {key} ORDER BY hash(rowid)) = 1"


def of_entities(key: str) -> tuple[str, ...]:
    return "context", without(key), one_each(key)


ORDERS, PATIENTS = (
    of_entities("order_id"),
    (*of_entities("patient_id"), without("patient_id, age, height")),
)
CUSTOMERS, DAYS = of_entities("customer_id"), (without("day"),)
CASES = {
    "Orders and lines": Case(scenarios.order_lines, {}, ORDERS),
    "Orders and lines, no id": Case(scenarios.order_lines, {"exclude": ["order_id"]}, ORDERS),
    "New patients": Case(scenarios.visits, {}, PATIENTS),
    "New patients, no id": Case(scenarios.visits, {"exclude": ["patient_id"]}, PATIENTS),
    "Known patients": Case(partial(scenarios.visits, known=True), {}, PATIENTS, "known."),
    "New customers": Case(scenarios.snapshots, {}, CUSTOMERS),
    "Known customers": Case(partial(scenarios.snapshots, known=True), {}, CUSTOMERS, "known."),
    "Copied categories": Case(scenarios.category_copies, {}, ("SELECT DISTINCT * FROM context",)),
    "A drifting level": Case(scenarios.series, {"time_col": "day"}, repeats=8),
    "A drifting level, day as a feature": Case(scenarios.series, {}, DAYS, None, 4),
    "A trend": Case(
        partial(scenarios.series, drift=0, trend=0.02),
        {"time_col": "day", "features": ["day", "x"]},
    ),
    "No drift": Case(partial(scenarios.series, drift=0), {"time_col": "day"}),
    "`credit_scoring`, joined": Case(partial(joined, "credit_scoring"), {}, ORDERS),
    "`abalone`, joined": Case(partial(joined, "abalone"), {}, ORDERS),
    "`concrete`, new mixes": Case(by_mix, {}, of_entities("mix_id")),
    "`flights`, next month": Case(flights, {"time_col": "day"}),
    "`flights`, day as a feature": Case(flights, {}, DAYS, None),
    "`computer_prices`, next months": Case(computer_prices, {"time_col": "trend"}),
    "`loan_default`, 5% positive": Case(partial(shuffled, "loan_default")),
    "`doctor_visits`, skewed": Case(partial(shuffled, "doctor_visits")),
}


def measure(con, model: str, case: Case, seed: int) -> list[float]:
    """The claimed error, the true one, the least coverage of a class, and each error by hand."""
    context, query = case.make(seed)
    store(con, context=context, query=query)
    is_number = context["label"].dtype == float
    error, covers = (
        "avg(-ln(greatest(predicted_label_probs[label], 1e-6)))",
        "label IN predicted_label_set",
    )
    if is_number:
        error = "sqrt(avg((label - predicted_label) ** 2))"
        covers = "label BETWEEN predicted_label_lower AND predicted_label_upper"

    def value(what: str, function: str, *relations: str, **options) -> float:
        sql = f"SELECT {what} FROM {call(function, model, *relations, **options)}"
        return con.execute(sql).fetchall()[0][0]

    claimed = np.nan
    if case.claim is not None:
        metric = f"sqrt({case.claim}mean_squared_error)" if is_number else f"{case.claim}log_loss"
        claimed = value(metric, "AI_EVALUATE", "context", **case.options)
    sides, promised = ("context", "query"), case.options | {"coverage": COVERAGE}
    true = value(error, "AI_PREDICT", *sides, **case.options)
    each_class = (
        f"SELECT 100 * avg(({covers})::INT) FROM {call('AI_PREDICT', model, *sides, **promised)}"
    )
    [covered] = min(con.execute(each_class + ("" if is_number else " GROUP BY label")).fetchall())
    by_hand = [value(error, "AI_PREDICT", other, "query", group_by=[]) for other in case.by_hand]
    return [claimed, true, covered, *by_hand]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="tabfm-mini")
    parser.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    parser.add_argument("--cases", nargs="+", type=int, help="their places in the table, from 0")
    args = parser.parse_args()
    con = connect()
    print_header(args.model, "Claimed", "True", "Claimed / true", "True / by hand", "Covered, %")
    for place, (name, case) in enumerate(CASES.items()):
        if args.cases is None or place in args.cases:
            seeds = [seed + 100 * n for seed in args.seeds for n in range(case.repeats)]
            runs = [measure(con, args.model, case, seed) for seed in seeds]
            claimed, true, covered, *by_hand = np.mean(runs, axis=0)
            shown = [claimed, true, claimed / true, true / min(by_hand, default=np.nan), covered]
            print_row(name, *("" if np.isnan(cell) else cell for cell in shown))


if __name__ == "__main__":
    main()
