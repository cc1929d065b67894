"""The rows of a fitted table, one for each partition, and the checks that they are as written.

The first row's `shared` holds what all need: the options, the partitions' keys, the weights, and a
copy of every row with the SHA-256 of its `state`. Each row's `fit_id` is the SHA-256 of `shared`.
"""

from __future__ import annotations

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa

from tabfm_sql import settings
from tabfm_sql.context.partitions import Key, Partitions
from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.errors import CheckpointError, LimitError
from tabfm_sql.fitted.storage.classes import FORMAT
from tabfm_sql.fitted.storage.codec import Encoder, damaged, decode
from tabfm_sql.fitted.storage.state import StoredPartition
from tabfm_sql.fitted.storage.weights import Pretrained, Weights
from tabfm_sql.limits import MAX_FITTED_BYTES
from tabfm_sql.models.base import Model
from tabfm_sql.options import Options
from tabfm_sql.runtime.batching import SMALL_ROWS
from tabfm_sql.runtime.cache import FITTED_MODELS
from tabfm_sql.runtime.memory import show_bytes
from tabfm_sql.version import __version__

Row = dict[str, Any]


def check_size(state_bytes: int) -> None:
    if state_bytes > MAX_FITTED_BYTES:
        raise LimitError(
            f"The fitted table would take over {show_bytes(MAX_FITTED_BYTES)}, which is the limit. "
            "Fit fewer partitions in each table, lower max_context, or write distill := true."
        )


def to_rows(partitions: Partitions, described: dict[Key, Row], weights: Weights) -> list[Row]:
    """Each of the ``described`` rows has its `state`, or else a `note` that says why not."""
    whole = Frame(partitions.key_columns, len(partitions.whole))
    members = partitions.route(whole)
    keys = whole.take(np.array([members[key][0] for key in described]))
    rows = [
        {"part": part, **row, "version": __version__, "format": FORMAT}
        for part, row in enumerate(described.values(), 1)
    ]
    shared = Encoder().encode(
        {
            "options": partitions.options.given(),
            "keys": list(keys.columns.values()),
            "rows": [row | {"state": _sha256(row.get("state"))} for row in rows],
            "weights": weights,
        }
    )
    rows[0]["shared"], fit_id = shared, _sha256(shared)
    return [row | {"fit_id": fit_id} for row in rows]


class _StoredKeys(Partitions):
    """Routes query rows as the pool's partitions did, from one row of each."""

    def __init__(self, key_columns: list[Column], options: Options) -> None:
        self.key_columns, self.options = key_columns, options


class FittedTable:
    """Opening one checks all but the states. Each of those is checked when it is first needed."""

    def __init__(self, table: pa.StructArray, find_model: Callable[[str], Model]) -> None:
        blobs = {name: table.field(name) for name in ("state", "shared")}
        plain = {name: table.field(name) for name in table.type.names if name not in blobs}
        rows = pa.table(plain).to_pylist()
        shared = _read_shared(rows, blobs["shared"])
        self.rows: list[Row] = shared["rows"]
        self._states = {row["part"]: state for row, state in zip(rows, blobs["state"], strict=True)}
        _check_rows(rows, self.rows)
        self._fit_id, self._checked = rows[0]["fit_id"], set[int]()
        self._pretrained = Pretrained(shared["weights"], find_model)
        self.partitions = _StoredKeys(shared["keys"], Options.parse(shared["options"]))
        places = self.partitions.route(Frame(shared["keys"], len(self.rows)))
        self._row_of = {key: self.rows[at[0]] for key, at in places.items()}
        self._where = settings.device(), settings.cluster()

    def is_small(self, key: Key) -> bool:
        """Whether the partition's model is a few rows, which a network has yet to read."""
        row = self._row_of.get(key, {})
        return bool(row.get("holds_context_rows") and row["rows"] <= SMALL_ROWS)

    def __getitem__(self, key: Key) -> StoredPartition | str | None:
        """For a partition that had nothing to learn from, the reason, or None if it had no rows."""
        row = self._row_of.get(key)
        if row is None or row["state"] is None:
            return row and row["note"]
        part = row["part"]
        if part not in self._checked:
            if _sha256(self._states[part].as_py()) != row["state"]:
                raise damaged(f"the state of its part {part} was cut short or edited")
            self._checked.add(part)
        entry = self._fit_id, part, self._where

        def open_state() -> StoredPartition:
            return StoredPartition(self._states[part].as_py(), entry, self._pretrained)

        return FITTED_MODELS.get(entry, open_state)


def _read_shared(rows: list[Row], blobs: pa.Array) -> dict[str, Any]:
    if not rows:
        raise damaged("it has no rows")
    for row in rows:
        if (row["format"] or 0) > FORMAT:
            raise CheckpointError(
                f"The fitted table has format {row['format']}, from tabfm-sql {row['version']}, "
                f"and tabfm-sql {__version__} reads up to format {FORMAT}. Upgrade tabfm-sql, or "
                "run AI_FIT again with this release."
            )
    if len(fits := {row["fit_id"] for row in rows}) > 1:
        raise CheckpointError(
            f"The fitted table has rows of {len(fits)} different fits. Pass one of them, as in "
            "'FROM models WHERE fit_id = ...'."
        )
    found = blobs.drop_null()
    if not len(found):
        raise damaged("it lacks part 1, or that part's column shared")
    if _sha256(shared := found[0].as_py()) not in fits:
        raise damaged("its column shared or fit_id was cut short or edited")
    return decode(shared)


def _check_rows(rows: list[Row], written: list[Row]) -> None:
    by_part = {row["part"]: row for row in rows}
    if len(rows) != len(written) or by_part.keys() != {row["part"] for row in written}:
        raise damaged(
            f"it should have one row for each part from 1 to {len(written):,}, and has "
            f"{len(rows):,} rows of {len(by_part):,} parts"
        )
    for row in written:
        for name, value in by_part[row["part"]].items():
            if name != "fit_id" and row.get(name) != value:
                raise damaged(f"its column {name} was edited or dropped")


def _sha256(raw: bytes | None) -> str | None:
    return None if raw is None else hashlib.sha256(raw).hexdigest()
