"""Small contexts share passes of the network, and get what they would get alone."""

import threading

import numpy as np
import pytest
import torch

from tabfm_sql.models.registry import MINI
from tabfm_sql.models.tabfm import encoded
from tabfm_sql.models.tabfm.backend import MemberInputs
from tabfm_sql.runtime.batching import batched, together
from testkit.calls import predict

GPU = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


@pytest.mark.parametrize("task", ["classification", "regression"])
@pytest.mark.parametrize(
    ("device", "precision", "within"),
    [
        ("cpu", "fp32", 2e-4),
        pytest.param("cuda", "fp32", 2e-4, marks=GPU),
        pytest.param("cuda", "auto", 0.05, marks=GPU),
    ],
)
def test_contexts_of_any_sizes_get_their_own_answers(monkeypatch, task, device, precision, within):
    monkeypatch.setenv("TABFM_SQL_DEVICE", device)
    monkeypatch.setitem(encoded.PADDING, "cpu", 4.0)
    stacks, encode = [], encoded.encode_stacked
    monkeypatch.setattr(
        encoded, "encode_stacked", lambda net, each: stacks.append(len(each)) or encode(net, each)
    )

    def answer(seed):
        rng = np.random.default_rng(seed)
        members, width = rng.integers(1, 4), rng.integers(2, 4)
        rows, queries = [300, 140, 135][seed] if seed < 3 else rng.integers(2, 60), seed + 1
        x = rng.normal(size=(members, rows + queries, width)).astype(np.float32)
        y = x[:, :rows, 0] if task == "regression" else (x[:, :rows, 0] > 0).astype(np.int64)
        context = MemberInputs(x[:, :rows].copy(), y.copy(), rng.random((members, width)) < 0.3)
        scorer = encoded.EncodedContext(MINI.checkpoint(task), precision, context)
        return scorer.score(x[:, rows:].copy())

    for seed, found in enumerate(together(answer, range(14))):
        np.testing.assert_allclose(found, answer(seed), atol=within, rtol=within)
    assert sum(stacks) == 13 and len(stacks) < 8


def doubled(numbers):
    if 13 in numbers:
        raise ValueError("unlucky")
    return [(2 * number, len(numbers)) for number in numbers]


def test_calls_of_one_kind_are_answered_at_once_and_errors_reach_their_jobs():
    found = together(lambda n: [batched(doubled, n % 2, n) for _ in range(n % 3)], range(6))
    assert [[value for value, _ in calls] for calls in found] == [
        [],
        [2],
        [4, 4],
        [],
        [8],
        [10, 10],
    ]
    assert max(count for calls in found for _, count in calls) == 2
    with pytest.raises(ValueError, match="unlucky"):
        together(lambda n: batched(doubled, n, n), [12, 13, 14])


def test_a_job_may_wait_for_one_that_is_waiting_for_its_batch():
    lock = threading.Lock()

    def work(number):
        with lock:
            return batched(doubled, None, number)[0]

    assert together(work, [1, 2, 3]) == [2, 4, 6]


def test_tenants_that_share_passes_get_what_each_gets_in_a_call_of_its_own(con, empty_cache):
    con.execute("""
        CREATE TABLE t AS
        SELECT tenant, i, sin(7 * i + tenant) AS x, cos(3 * i) AS y, x * (tenant - 2) > y AS label
        FROM range(5) a(tenant), range(60) b(i) WHERE i < 20 + 9 * tenant ORDER BY ALL""")
    options = {"features": ["x", "y"], "precision": "fp32", "n_ensembles": 2}
    found = predict(con, "t", "FROM t WHERE i < 3", partition_by="tenant", **options)
    empty_cache()
    for tenant in range(5):
        own = f"FROM t WHERE tenant = {tenant}"
        alone = predict(con, own, f"{own} AND i < 3", **options)
        np.testing.assert_allclose(found[3 * tenant : 3 * tenant + 3], alone, atol=1e-4)
