"""Generated tables whose rows are not independent. Each gives a context and a query to test on."""

from __future__ import annotations

import numpy as np
import pandas as pd

Sides = tuple[pd.DataFrame, pd.DataFrame]


def _coin(rng, logit):
    return rng.random(len(logit)) < 1 / (1 + np.exp(-logit))


def order_lines(seed: int, orders: int = 150, queries: int = 600) -> Sides:
    """Orders joined to their four lines. The label is the order's, and the query's are new."""
    rng = np.random.default_rng(seed)

    def lines(count, first, each):
        x, z = rng.normal(size=(2, count))
        ids = [f"O{first + n}" for n in range(count)]
        table = pd.DataFrame({"order_id": ids, "x": x, "z": z, "label": _coin(rng, 2 * x)})
        return pd.concat([table] * each).assign(qty=rng.integers(1, 20, each * count))

    return lines(orders, 0, 4), lines(queries, 10**6, 1)


def visits(seed: int, patients: int = 100, queries: int = 600, known: bool = False) -> Sides:
    """Eight visits of each patient, who has a level of their own. Age and height identify them."""
    rng = np.random.default_rng(seed)
    age, height = (
        rng.normal(*shape, patients + queries).round(1) for shape in ((50, 12), (170, 9))
    )
    level = 2 * rng.normal(size=patients + queries)

    def of(who):
        dose, noise = rng.normal(size=(2, len(who)))
        label = level[who] + 0.03 * age[who] + dose + 0.4 * noise
        columns = {"patient_id": who, "age": age[who], "height": height[who], "dose": dose}
        return pd.DataFrame(columns | {"label": label})

    others = rng.integers(patients, size=queries) if known else patients + np.arange(queries)
    return of(np.repeat(np.arange(patients), 8)), of(others)


def snapshots(seed: int, customers: int = 150, queries: int = 600, known: bool = False) -> Sides:
    """Six monthly rows of each customer. Usage varies, and the label mostly stays."""
    rng = np.random.default_rng(seed)
    habit, whim = rng.normal(size=(2, customers + queries))
    plan = rng.choice(["basic", "plus", "pro"], customers + queries)

    def of(who):
        usage = habit[who] + 0.5 * rng.normal(size=len(who))
        logit = 4 * (habit[who] + 0.5 * (plan[who] == "basic") + whim[who]) - 2
        columns = {"customer_id": [f"C{n}" for n in who], "plan": plan[who], "usage": usage}
        return pd.DataFrame(columns | {"label": _coin(rng, logit)})

    others = rng.integers(customers, size=queries) if known else customers + np.arange(queries)
    return of(np.repeat(np.arange(customers), 6)), of(others)


def category_copies(seed: int, rows: int = 100, queries: int = 600) -> Sides:
    """Coin flips on six categories, with each context row four times."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.choice(list("abcdef"), (rows + queries, 6))).add_prefix("c")
    table["label"] = rng.random(len(table)) < 0.5
    return pd.concat([table[:rows]] * 4), table[rows:]


def series(seed: int, drift: float = 0.3, trend: float = 0, days: int = 500) -> Sides:
    """A level that drifts or rises, beside two indices that wander. The query is the next fifth."""
    rng, total = np.random.default_rng(seed), days + days // 5
    x, noise, *steps = rng.normal(size=(5, total))
    table = pd.DataFrame({"day": pd.date_range("2022-01-01", periods=total), "x": x})
    table["index_a"], table["index_b"] = steps[0].cumsum(), steps[1].cumsum()
    table["label"] = drift * steps[2].cumsum() + trend * np.arange(total) + x + 0.3 * noise
    return table[:days], table[days:]


def claims(seed: int, rows: int = 1000, queries: int = 1000) -> Sides:
    """About 97% zeros, and skewed amounts."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows + queries, 3)), columns=list("abc"))
    amount = np.exp(6 + 0.5 * table["b"] + rng.normal(size=len(table)))
    table["label"] = _coin(rng, table["a"] - 4) * amount
    return table[:rows], table[rows:]


def rare(seed: int, rows: int = 20_000, queries: int = 20_000) -> Sides:
    """About 0.5% positives. `strong` matters most, then `weak`, and `noise` not at all."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.normal(size=(rows + queries, 3)), columns=["noise", "weak", "strong"])
    table["label"] = _coin(rng, 1.2 * table["strong"] + 0.7 * table["weak"] - 6.2)
    return table[:rows], table[rows:]
