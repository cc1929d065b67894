"""One UDF: it takes Arrow arrays of any type, and returns STRUCT(error, value).

The code behind it is imported when it is first called, so that opening a connection stays quick.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from importlib import import_module
from typing import Any

import pyarrow as pa

from tabfm_sql import activity
from tabfm_sql.errors import TabFMError

TEXT = pa.string()
_SQL_TYPES = {"string": "VARCHAR", "bool": "BOOLEAN", "int64": "BIGINT", "double": "DOUBLE"}


def _sql_type(arrow: pa.DataType) -> str:
    if pa.types.is_struct(arrow):
        return "STRUCT(" + ", ".join(f'"{f.name}" {_sql_type(f.type)}' for f in arrow) + ")"
    if pa.types.is_list(arrow):
        return _sql_type(arrow.value_type) + "[]"
    return _SQL_TYPES[str(arrow)]


def _whole(chunked: pa.ChunkedArray) -> pa.Array:
    return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()  # a copy


@dataclass(frozen=True)
class Udf:
    name: str
    function: str  # module.function, within this package
    value_type: pa.DataType
    volatile: bool = True
    watched: bool = True  # off for one that is always brief, and called too often to pay for that

    @cached_property
    def _code(self) -> Callable[..., Any]:
        module, name = self.function.split(".")
        return getattr(import_module(f"{__package__}.{module}"), name)

    @cached_property
    def return_type(self) -> pa.DataType:
        return pa.struct({"error": TEXT, "value": self.value_type})

    @property
    def sql_return_type(self) -> str:
        return _sql_type(self.return_type)

    def __call__(self, *arguments: pa.Array | pa.ChunkedArray) -> pa.Array:
        """A function returns an array with a value for each row, or the one value of all rows."""
        arrays = [_whole(a) if isinstance(a, pa.ChunkedArray) else a for a in arguments]
        rows = len(arrays[0])
        error: str | None = None
        value: Any = None

        def work() -> Any:
            return self._code(*arrays)

        try:
            # A UDF that is not volatile is called as a statement is bound.
            value = activity.watched(work, not self.volatile) if self.watched else work()
        except TabFMError as refusal:
            error = str(refusal)
        if not isinstance(value, pa.Array):
            value = pa.array([value] * rows, self.value_type)
        errors = pa.repeat(pa.scalar(error, TEXT), rows) if error else pa.nulls(rows, TEXT)
        return pa.StructArray.from_arrays([errors, value], type=self.return_type)
