"""Whether a label of whole numbers that repeat holds amounts, such as prices, or codes."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tabfm_sql.data.arrays import Floats, Ints
from tabfm_sql.data.frame import Column, Kind
from tabfm_sql.errors import DataError
from tabfm_sql.features.inference import infer_reader
from tabfm_sql.features.readers import NumberReader
from tabfm_sql.features.roles import is_id, is_key

MIN_VALUES, FEW_VALUES, EVEN_CLASSES, MANY_VALUES = 5, 10, 50, 300  # of different values
MAX_ROWS, MAX_COLUMNS, MAX_LEVELS = 20_000, 200, 30  # that the test of neighbours reads
PERMUTATIONS, SIGNIFICANCE = 1000, 0.005
MIN_SHARED = 0.5  # of what marks a value's rows out, the share that the next value's rows have too

_CODE_NAME = re.compile(
    r"(^|(?<!_per)(?<!_by)(?<!_of)_)(code|account|acct|gl|nominal|konto|id|zip|sku|class|category"
    r"|type|cent(er|re)|group|[a-z]+code)(_?(no|nr|num|number))?$"
)
_AMOUNT_NAME = re.compile(
    r"((price|amount|cost)s?|(^|_)(counts?|qty|quantity|units|sales|revenue|salary|wage|income|rent"
    r"|fee|total|age|weight|mass|score|visits|days|minutes|seconds))"
    r"(_(per|by|in|of|to)_.+|_(k?g|lbs?|usd|eur|gbp|cents|years|net|gross|paid|sold))?$|^total_"
)


def _words(label: Column) -> str:
    return re.sub(r"\W+|(?<=[a-z])(?=[A-Z])", "_", label.name).lower().strip("_")


def is_named_like_code(label: Column) -> bool:
    return bool(_CODE_NAME.search(_words(label)))


def is_named_like_amount(label: Column) -> bool:
    """As `unit_price` is, but not `price_code` or `cost_element`."""
    return bool(_AMOUNT_NAME.search(_words(label))) and not is_named_like_code(label)


def holds_amounts(label: Column, features: list[Column]) -> bool:
    """True only on clear evidence, since the mean of two account codes is no account.

    The rows must be in an order that depends on their content alone.
    """
    numbers = NumberReader("")(label)
    values, counts = np.unique(numbers, return_counts=True)
    is_named = is_named_like_amount(label)
    if is_named_like_code(label) or len(values) < MIN_VALUES:
        return False
    if not is_named and _is_shaped_like_codes(values, counts):
        return False
    rows = np.arange(0, len(numbers), len(numbers) // MAX_ROWS + 1)
    used = [c for c in features if c.kind is not Kind.OTHER and not (is_key(c) or is_id(c))]
    blocks = [block for column in used[:MAX_COLUMNS] for block in _encode(column, rows)]
    if not blocks:
        return False
    is_likely, shared = _neighbours(np.unique(numbers[rows], return_inverse=True)[1], blocks)
    # Codes that are grouped by kind have neighbours alike too, but each has far more of its own.
    is_consecutive = bool(np.median(np.diff(values)) == 1 and values[0] <= 1)
    return is_likely and (is_named or is_consecutive or shared >= MIN_SHARED)


def _is_shaped_like_codes(values: Floats, counts: Ints) -> bool:
    if len(values) <= EVEN_CLASSES and counts[-1] >= counts.max() / 4:
        return True  # amounts tail off, and numbered classes need not
    if len(values) <= FEW_VALUES:
        return not (values[0] in (0, 1) and values[-1] < 20)
    digits = np.log10(np.abs(values).clip(1)).astype(int) + 1
    by_width = np.bincount(digits, counts) / counts.sum()
    steps = np.diff(values)
    # Amounts may spill a little into another width. Codes that do are few, and unevenly spaced.
    may_spill = len(values) > MANY_VALUES or np.mean(steps == steps.min()) > 0.7
    return bool(by_width[3:].max(initial=0) >= (1 if may_spill else 0.9))


def _encode(column: Column, rows: Ints) -> Iterator[Floats]:
    """Ranks, or flags for the commonest categories, centred and with a variance of 1 in all."""
    cells = column.values.take(rows)
    if column.kind is Kind.TEXT:
        with suppress(DataError):  # it is refused later, with every other cause
            if read := infer_reader(column):
                cells = pa.array(read(column)[rows])
    ranks = np.asarray(pc.rank(cells, tiebreaker="min"), dtype=np.float64)
    block = ranks[:, None]
    if pa.types.is_large_string(cells.type):
        levels, counts = np.unique(ranks, return_counts=True)
        block = block == levels[np.argsort(-counts, kind="stable")[:MAX_LEVELS]]
    if spread := np.sqrt(block.var(0).sum()):
        yield (block - block.mean(0)) / spread


def _neighbours(codes: Ints, blocks: list[Floats]) -> tuple[bool, float]:
    """Predicts each value's rows from the next value's, which are other rows than its own.

    Returns whether that beats the values in a random order, and the share that it predicts.
    """
    counts, x = np.bincount(codes), np.hstack(blocks)
    sums = np.add.reduceat(x[np.argsort(codes, kind="stable")], np.cumsum(counts) - counts)
    scaled = sums / np.sqrt(counts)[:, None]
    alike = scaled @ scaled.T
    observed = np.trace(alike, 1)
    orders = np.random.default_rng(0).random((PERMUTATIONS, len(counts))).argsort(1)
    by_chance = alike[orders[:, :-1], orders[:, 1:]].sum(1)
    beaten = np.mean(by_chance > observed + 1e-9 * abs(observed))
    # The mean product of two different rows: of one value, and of neighbouring values.
    squares = np.bincount(codes, np.square(x).sum(1))
    own = ((np.square(sums).sum(1) - squares) / counts).sum() / max(int((counts - 1).sum()), 1)
    shared = observed / np.sqrt(counts[:-1] * counts[1:]).sum()
    return bool(observed > 0 and beaten <= SIGNIFICANCE), float(shared / max(own, 1e-12))
