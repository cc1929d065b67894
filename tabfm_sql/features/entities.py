"""Tells whether a query row's entity is one of the context's."""

from __future__ import annotations

import numpy as np

from tabfm_sql.data.arrays import Flags, Floats, hash_rows
from tabfm_sql.data.frame import Column, Frame
from tabfm_sql.features.encoders import Reader
from tabfm_sql.features.readers import CategoryReader


class KnownEntities:
    def __init__(self, readers: dict[Column, Reader | None], is_named: bool) -> None:
        """For the columns that identify an entity. One without a reader is compared as a category.

        If entities are named, a row whose whole name is NULL has no known one.
        """
        self.columns = [column.without_rows() for column in readers]
        self._readers = [read or _Codes(column) for column, read in readers.items()]
        self._is_named = is_named
        self._known = np.unique(self._identities(list(readers)))

    def __call__(self, query: Frame) -> Flags:
        columns = [query.columns[column.key] for column in self.columns]
        identities = self._identities(columns)
        is_known = self._known[np.searchsorted(self._known[:-1], identities)] == identities
        if self._is_named:
            is_known &= np.any([np.asarray(column.values.is_valid()) for column in columns], axis=0)
        return np.asarray(is_known)

    def _identities(self, columns: list[Column]) -> np.ndarray:
        values = (read(column) for read, column in zip(self._readers, columns, strict=True))
        return hash_rows(values, len(columns[0].values))


class _Codes:
    """As CategoryReader, but NULL is told from a value that the context does not have."""

    def __init__(self, column: Column) -> None:
        self._read = CategoryReader(column, min_rows=1)

    def __call__(self, column: Column) -> Floats:
        return np.where(np.asarray(column.values.is_null()), np.nan, self._read(column))
