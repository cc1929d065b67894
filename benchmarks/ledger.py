"""Account codes for the last tenth of a generated ledger of many tenants, beside LightGBM.

Every tenant has its own counterparties, wording and amounts for the same 300 codes, some of which
it uses far more than others. LightGBM gets the counterparty, the amount and the description's
words. It takes too long for all tenants, so it runs on some, and its time is scaled by their lines.
"""

from __future__ import annotations

import argparse
import itertools
import time

import numpy as np
import pandas as pd

from benchmarks.harness import connect, peak_private_memory, print_header, print_row
from testkit.calls import call, store

CODES, PARTIES = 300, 400
SYLLABLES = ["al", "bro", "cen", "dor", "el", "fin", "gar", "hol", "ist", "kar", "lum", "mer"]
WORDS = np.array(["".join(parts) for parts in itertools.product(SYLLABLES, repeat=3)])


def tenant_lines(tenant: int, lines: int) -> pd.DataFrame:
    """A counterparty bills up to three accounts, and a fifth of the descriptions say nothing."""
    rng = np.random.default_rng(tenant)
    accounts = rng.permutation(CODES)[(CODES * rng.random((PARTIES, 3)) ** 2).astype(int)]
    party = (PARTIES * rng.random(lines) ** 1.6).astype(int)
    account = accounts[party, (3 * rng.random(lines) ** 1.5).astype(int)]
    words = rng.permutation(WORDS)
    wording = pd.Series(words[account % 20]) + " " + words[20 + account // 20]
    reference = " ref " + pd.Series(rng.integers(10**5, size=lines)).astype(str)
    columns = {
        "counterparty": pd.Series(words[100 + party]).str.title() + " Ltd",
        "amount": np.exp(rng.uniform(3, 8, CODES)[account] + rng.random(lines)).round(2),
        "description": wording.where(rng.random(lines) > 0.2, "payment") + reference,
        "label": pd.Series(4000 + 10 * account).astype(str),
    }
    return pd.DataFrame(columns).assign(tenant=tenant, is_new=np.arange(lines) >= 0.9 * lines)


def lightgbm_hits(lines: pd.DataFrame) -> np.ndarray:
    """With its default of no penalty, LightGBM diverges on classes this rare."""
    from lightgbm import LGBMClassifier
    from sklearn.feature_extraction.text import CountVectorizer

    words = CountVectorizer(min_df=5).fit(lines["description"][~lines["is_new"]])
    x = pd.DataFrame(words.transform(lines["description"]).toarray(), lines.index).add_prefix("w")
    x = x.assign(amount=lines["amount"], counterparty=lines["counterparty"].astype("category"))
    new, label = lines["is_new"], lines["label"]
    trees = LGBMClassifier(reg_lambda=1, min_child_samples=5, verbose=-1, n_jobs=0)
    return trees.fit(x[~new], label[~new]).predict(x[new]) == label[new].to_numpy()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="auto")
    parser.add_argument("--tenants", type=int, default=200, help="of 5,000 lines on average")
    parser.add_argument("--every", type=int, default=25, help="LightGBM runs on one tenant in this")
    args = parser.parse_args()
    sizes = np.exp(np.random.default_rng(0).normal(size=args.tenants) * 0.7)
    sizes = (sizes / sizes.mean() * 5000).round().astype(int)
    con = connect()
    store(con, ledger=pd.concat(map(tenant_lines, range(args.tenants), sizes)))
    sides = (f"SELECT * EXCLUDE (is_new) FROM ledger WHERE {no} is_new" for no in ("NOT", ""))
    scored = call("AI_PREDICT", args.model, *sides, partition_by=["tenant"])
    print_header("Model", "Lines", "CPU seconds", "Peak, GB", "Right, %", "On LightGBM's tenants")

    started = time.process_time()
    with peak_private_memory() as peak:
        hits = con.sql(f"SELECT tenant, predicted_label = label AS hit FROM {scored}").df()
    seconds, shared = time.process_time() - started, hits["hit"][hits["tenant"] % args.every == 0]
    right = 100 * hits["hit"].mean(), 100 * shared.mean()
    print_row(args.model, sizes.sum(), seconds, peak[0] / 1e9, *right)

    some = [tenant_lines(at, sizes[at]) for at in range(0, args.tenants, args.every)]
    started = time.process_time()
    hits = np.concatenate([lightgbm_hits(lines) for lines in some])
    seconds = (time.process_time() - started) * sizes.sum() / sum(map(len, some))
    print_row("LightGBM", sizes.sum(), seconds, "", "", 100 * hits.mean())


if __name__ == "__main__":
    main()
