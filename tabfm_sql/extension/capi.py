"""The part of DuckDB's stable C API that the extension calls, as ctypes functions."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from ctypes import CFUNCTYPE, POINTER, byref, c_bool, c_char_p, c_int, c_uint64, c_void_p, cast
from typing import Any

VERSION = "v1.5.6"
ANY_TYPE = 34

_P = c_void_p
# Each function's place in the table of duckdb_extension.h, then its result and its arguments.
_FUNCTIONS: dict[str, tuple[Any, ...]] = {
    "open": (0, c_int, c_char_p, _P),
    "connect": (3, c_int, _P, _P),
    "disconnect": (6, None, _P),
    "query": (13, c_int, _P, c_char_p, _P),
    "destroy_result": (14, None, _P),
    "column_logical_type": (18, _P, _P, c_uint64),
    "result_error": (21, c_char_p, _P),
    "destroy_value": (92, None, _P),
    "get_bool": (118, c_bool, _P),
    "create_logical_type": (156, _P, c_int),
    "destroy_logical_type": (184, None, _P),
    "destroy_data_chunk": (187, None, _P),
    "data_chunk_get_column_count": (189, c_uint64, _P),
    "data_chunk_get_vector": (190, _P, _P, c_uint64),
    "vector_get_column_type": (193, _P, _P),
    "create_scalar_function": (209, _P),
    "destroy_scalar_function": (210, None, _P),
    "scalar_function_set_name": (211, None, _P, c_char_p),
    "scalar_function_set_varargs": (212, None, _P, _P),
    "scalar_function_set_special_handling": (213, None, _P),
    "scalar_function_set_volatile": (214, None, _P),
    "scalar_function_set_return_type": (216, None, _P, _P),
    "scalar_function_set_function": (218, None, _P, _P),
    "register_scalar_function": (219, c_int, _P, _P),
    "scalar_function_set_error": (221, None, _P, c_char_p),
    "row_count": (357, c_uint64, _P),
    "to_arrow_schema": (411, _P, _P, _P, _P, c_uint64, _P),
    "data_chunk_to_arrow": (412, _P, _P, _P, _P),
    "schema_from_arrow": (413, _P, _P, _P, _P),
    "data_chunk_from_arrow": (414, _P, _P, _P, _P, _P),
    "destroy_arrow_converted_schema": (415, None, _P),
    "client_context_get_config_option": (431, _P, _P, c_char_p, _P),
    "destroy_error_data": (469, None, _P),
    "error_data_message": (471, c_char_p, _P),
    "destroy_client_context": (501, None, _P),
    "connection_get_arrow_options": (504, None, _P, _P),
    "scalar_function_set_bind": (511, None, _P, _P),
    "scalar_function_get_client_context": (513, None, _P, _P),
    "vector_reference_vector": (540, None, _P, _P),
}


class Api:
    """``api.connect(...)`` calls ``duckdb_connect(...)``."""

    def __init__(self, info: int, access: int) -> None:
        _, get_database, get_api = cast(access, POINTER(_P))[:3]
        table = CFUNCTYPE(POINTER(_P), _P, c_char_p)(get_api)(info, VERSION.encode())
        self.database = CFUNCTYPE(POINTER(_P), _P)(get_database)(info)[0]
        self._functions = {
            name: CFUNCTYPE(*signature)(table[place])
            for name, (place, *signature) in _FUNCTIONS.items()
        }

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return self._functions[name]

    def check(self, error: int | None) -> None:
        """For the functions that return an error object or NULL."""
        if error:
            with owned(self.destroy_error_data, error):
                raise RuntimeError(self.error_data_message(error).decode())

    @contextmanager
    def result(self, connection: c_void_p, sql: str) -> Iterator[Any]:
        result = (c_uint64 * 6)()  # a duckdb_result
        try:
            if self.query(connection, sql.encode(), result):
                raise RuntimeError(self.result_error(result).decode())
            yield result
        finally:
            self.destroy_result(result)


@contextmanager
def owned(destroy: Callable[..., Any], address: int | None = None) -> Iterator[c_void_p]:
    """A handle, given or for a call to fill in, that is destroyed after the block."""
    handle = c_void_p(address)
    try:
        yield handle
    finally:
        destroy(byref(handle))
