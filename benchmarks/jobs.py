"""Everyday jobs from cold, through SQL, beside a tree library's fit and predict on the same rows.

Seconds are CPU time, the best of a few runs. Run it with OMP_NUM_THREADS=1.
"""

from __future__ import annotations

import argparse
import time
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import connect, print_header, print_row
from tabfm_sql.runtime.cache import clear_caches
from testkit.calls import call, store


class Job(NamedTuple):
    model: str
    peer: str
    rows: int  # of each tenant
    queries: int
    columns: int
    classes: int  # 0 for an amount
    tenants: int = 1


JOBS = [
    *(
        Job(model, "CatBoost", 1000, 1000, 16, classes)
        for model in ("tabfm-mini", "auto")
        for classes in (2, 0)
    ),
    Job("tabfm-mini", "LightGBM", 50, 20, 8, 2, tenants=300),
    Job("auto", "LightGBM", 50, 20, 8, 2, tenants=100),
    Job("auto", "LightGBM", 5000, 1000, 16, 20),
]


def tables_of(job: Job) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Tenants' sizes vary by a fifth. A quarter of the columns are categories."""
    rng = np.random.default_rng(0)
    sizes = rng.uniform(0.8, 1.2, job.tenants) if job.tenants > 1 else np.ones(1)
    known = np.repeat(np.arange(job.tenants), (sizes * job.rows).round().astype(int))
    tenant = np.r_[known, np.repeat(np.arange(job.tenants), job.queries)]
    x = rng.normal(size=(len(tenant), job.columns))
    hidden = np.tanh(x @ rng.normal(size=(job.columns, 8)) / job.columns**0.5 * 1.5)
    scores = hidden @ rng.normal(size=(8, job.classes or 1)) * 2
    scores += rng.gumbel(size=scores.shape)
    table = pd.DataFrame(x).add_prefix("x")
    for name in table.columns[::4]:
        table[name] = pd.cut(table[name], [-9, -1, -0.3, 0.3, 1, 9], labels=[*"abcde"])
    table["label"] = scores.argmax(1).astype(str) if job.classes else scores[:, 0]
    table["tenant"] = tenant
    return table[: len(known)], table[len(known) :]


def peer(job: Job, context: pd.DataFrame, query: pd.DataFrame) -> None:
    import catboost
    import lightgbm

    kind = "Classifier" if job.classes else "Regressor"
    make = partial(getattr(lightgbm, f"LGBM{kind}"), verbose=-1, n_jobs=1)
    if job.peer == "CatBoost":
        make = partial(
            getattr(catboost, f"CatBoost{kind}"),
            cat_features=list(context.select_dtypes("category")),
            verbose=False,
            allow_writing_files=False,
            thread_count=1,
        )
    sides = (side.set_index("tenant").groupby("tenant") for side in (context, query))
    for (_, known), (_, new) in zip(*sides, strict=True):
        fitted = make().fit(known.drop(columns="label"), known["label"])
        (fitted.predict_proba if job.classes else fitted.predict)(new.drop(columns="label"))


def ours(con, job: Job) -> None:
    clear_caches()
    options = {"partition_by": ["tenant"]} if job.tenants > 1 else {}
    con.sql(f"FROM {call('AI_PREDICT', job.model, 'context', 'query', **options)}").to_arrow_table()


def cpu_seconds(work) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", nargs="+", type=int, default=range(len(JOBS)))
    parser.add_argument("--repeats", type=int, default=3)
    args = parser.parse_args()
    con = connect()
    con.execute("SET threads = 1")
    print_header(
        *("Model", "Tenants", "Rows", "Queries", "Columns", "Classes"),
        *("Seconds", "Peer", "Its seconds", "Ratio"),
    )
    for job in (JOBS[at] for at in args.jobs):
        context, query = tables_of(job)
        store(con, context=context, query=query)
        sides = partial(ours, con, job), partial(peer, job, context, query)
        own, other = np.min([[*map(cpu_seconds, sides)] for _ in range(args.repeats)], axis=0)
        shape = (job.tenants, job.rows, job.queries, job.columns, job.classes or "")
        print_row(job.model, *shape, own, job.peer, other, own / other)


if __name__ == "__main__":
    main()
