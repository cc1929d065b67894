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

from tabfm_sql.errors import TabFMError
from tabfm_sql.runtime.fork import ProcessLock
from tabfm_sql.runtime.watch import watched, watched_unless_brief

_TYPES = {
    str: (pa.string(), "VARCHAR"),
    bool: (pa.bool_(), "BOOLEAN"),
    int: (pa.int64(), "BIGINT"),
    float: (pa.float64(), "DOUBLE"),
    bytes: (pa.binary(), "BLOB"),
}
_OUT_OF_MEMORY = (
    "The call ran out of memory. Lower max_context, n_ensembles or cache_size, or pass fewer rows "
    "or columns."
)


# Threads that pass the GIL back and forth at each NumPy call take longer than if they queue.
_one_brief_call = ProcessLock()


def arrow_type(declared: Any) -> pa.DataType:
    """Of a type as functions.py writes it."""
    if isinstance(declared, dict):
        return pa.struct({name: arrow_type(part) for name, part in declared.items()})
    return pa.list_(arrow_type(*declared)) if isinstance(declared, list) else _TYPES[declared][0]


def sql_type(declared: Any) -> str:
    if isinstance(declared, dict):
        parts = (f'"{name}" {sql_type(part)}' for name, part in declared.items())
        return f"STRUCT({', '.join(parts)})"
    return sql_type(*declared) + "[]" if isinstance(declared, list) else _TYPES[declared][1]


def _whole(chunked: pa.ChunkedArray) -> pa.Array:
    return chunked.chunk(0) if chunked.num_chunks == 1 else chunked.combine_chunks()  # a copy


@dataclass(frozen=True, eq=False)
class Udf:
    name: str
    code: str  # module.function, within this package
    returns: Any  # a type as functions.py writes it
    volatile: bool = True
    watched: bool = True  # off for one that is always brief, and called too often to pay for that
    is_batch: bool = False  # whether it scores query rows, with the handle in its first argument

    @property
    def sql_return_type(self) -> str:
        return sql_type({"error": str, "value": self.returns})

    @cached_property
    def _value_type(self) -> pa.DataType:
        return arrow_type(self.returns)

    @cached_property
    def _function(self) -> Callable[..., Any]:
        module, name = self.code.rsplit(".", 1)
        return getattr(import_module(f"{__package__}.{module}"), name)

    @cached_property
    def _return_type(self) -> pa.DataType:
        return pa.struct({"error": pa.string(), "value": self._value_type})

    def __call__(self, *arguments: pa.Array | pa.ChunkedArray) -> pa.Array:
        """A function returns an array with a value for each row, or the one value of all rows."""
        arrays = [_whole(a) if isinstance(a, pa.ChunkedArray) else a for a in arguments]
        rows = len(arrays[0])
        error: str | None = None
        value: Any = None

        def work() -> Any:
            return self._function(*arrays)

        try:
            # A UDF that is not volatile is called as a statement is bound.
            if self.is_batch:
                value = watched_unless_brief(work, arrays[0][0].as_py())
            elif self.watched:
                value = watched(work, new_statement=not self.volatile)
            else:
                with _one_brief_call:
                    value = work()
        except TabFMError as refusal:
            error = str(refusal)
        except MemoryError:  # what is checked beforehand is only an estimate
            error = _OUT_OF_MEMORY
        if not isinstance(value, pa.Array):
            value = pa.array([value] * rows, self._value_type)
        errors = pa.repeat(error, rows) if error else pa.nulls(rows, pa.string())
        return pa.StructArray.from_arrays([errors, value], type=self._return_type)
