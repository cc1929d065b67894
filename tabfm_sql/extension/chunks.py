"""DuckDB's data chunks to Arrow and back."""

from __future__ import annotations

from contextlib import ExitStack
from ctypes import addressof, byref, c_char_p, c_uint64, c_void_p

import pyarrow as pa

from tabfm_sql.extension.capi import Api, owned

_ArrowSchema, _ArrowArray = c_uint64 * 9, c_uint64 * 10  # the structs of Arrow's C interface


class Chunks:
    """Converts through a database of its own, for as long as the process lives.

    A connection left open to the user's database would keep it from its checkpoint at exit.
    """

    def __init__(self, api: Api) -> None:
        self._api = api
        database, self._connection, self._options = c_void_p(), c_void_p(), c_void_p()
        api.open(None, byref(database))
        api.connect(database, byref(self._connection))
        api.connection_get_arrow_options(self._connection, byref(self._options))

    def read(self, chunk: int) -> list[pa.Array]:
        api, schema, array = self._api, _ArrowSchema(), _ArrowArray()
        count = api.data_chunk_get_column_count(chunk)
        types, names = (c_void_p * count)(), (c_char_p * count)(*(b"%d" % i for i in range(count)))
        with ExitStack() as stack:
            for i in range(count):
                types[i] = api.vector_get_column_type(api.data_chunk_get_vector(chunk, i))
                stack.enter_context(owned(api.destroy_logical_type, types[i]))
            api.check(api.to_arrow_schema(self._options, types, names, count, schema))
        arrow_schema = pa.Schema._import_from_c(addressof(schema))
        api.check(api.data_chunk_to_arrow(self._options, chunk, array))
        return list(pa.RecordBatch._import_from_c(addressof(array), arrow_schema).columns)

    def write(self, values: pa.Array, vector: int) -> None:
        api, schema, array = self._api, _ArrowSchema(), _ArrowArray()
        batch = pa.record_batch({"result": values})
        with (
            owned(api.destroy_arrow_converted_schema) as types,
            owned(api.destroy_data_chunk) as chunk,
        ):
            batch.schema._export_to_c(addressof(schema))
            error = api.schema_from_arrow(self._connection, schema, byref(types))
            pa.Schema._import_from_c(addressof(schema))  # which releases it; DuckDB only borrows
            api.check(error)
            batch._export_to_c(addressof(array))
            api.check(api.data_chunk_from_arrow(self._connection, array, types, byref(chunk)))
            api.vector_reference_vector(vector, api.data_chunk_get_vector(chunk, 0))
