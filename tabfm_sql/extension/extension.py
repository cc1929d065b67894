"""Runs inside the DuckDB CLI when the extension is loaded: registers every UDF."""

from __future__ import annotations

from ctypes import CFUNCTYPE, byref, c_int, c_void_p
from functools import partial
from typing import Any

from tabfm_sql.extension.capi import ANY_TYPE, Api, owned
from tabfm_sql.extension.chunks import Chunks
from tabfm_sql.runtime import ctrl_c
from tabfm_sql.udf import access as external_access
from tabfm_sql.udf.macros import AI_IS_TAKEN, CLI_CALLER, bigquery_sql
from tabfm_sql.udf.registry import UDFS
from tabfm_sql.udf.udf import Udf

_ScalarFunction = CFUNCTYPE(None, c_void_p, c_void_p, c_void_p)
_Bind = CFUNCTYPE(None, c_void_p)
_callbacks: list[Any] = []  # DuckDB keeps bare pointers to them


def load(info: int, access: int, interrupt_socket: int) -> None:
    """The arguments are addresses, from bootstrap.c."""
    c_int.from_address(interrupt_socket).value = ctrl_c.SENDER.fileno()
    api = Api(info, access)
    chunks = Chunks(api)
    with owned(api.disconnect) as connection:
        api.connect(api.database, byref(connection))
        for udf in UDFS:
            call = _ScalarFunction(partial(_call, api, chunks, udf))
            bind = _Bind(partial(_note_external_access, api))
            _callbacks.extend([call, bind])
            _register(api, connection, udf, call, bind)
        with api.result(connection, AI_IS_TAKEN) as users_own:
            if not api.row_count(users_own):
                with api.result(connection, bigquery_sql()):
                    pass


def _register(api: Api, connection: c_void_p, udf: Udf, call: Any, bind: Any) -> None:
    with (
        api.result(connection, f"SELECT NULL::{udf.sql_return_type}") as typed,
        owned(api.destroy_logical_type, api.column_logical_type(typed, 0)) as returns,
        owned(api.destroy_logical_type, api.create_logical_type(ANY_TYPE)) as anything,
        owned(api.destroy_scalar_function, api.create_scalar_function()) as function,
    ):
        api.scalar_function_set_name(function, udf.name.encode())
        api.scalar_function_set_varargs(function, anything)
        api.scalar_function_set_return_type(function, returns)
        api.scalar_function_set_special_handling(function)  # NULL arguments are passed on
        if udf.volatile:
            api.scalar_function_set_volatile(function)
        api.scalar_function_set_bind(function, bind)
        api.scalar_function_set_function(function, call)
        if api.register_scalar_function(connection, function):
            raise RuntimeError(f"DuckDB did not accept the function {udf.name}.")


def _note_external_access(api: Api, info: int) -> None:
    """Only while it binds a call does DuckDB let a UDF ask for a setting."""
    with owned(api.destroy_client_context) as context:
        api.scalar_function_get_client_context(info, byref(context))
        setting = api.client_context_get_config_option(context, b"enable_external_access", None)
        with owned(api.destroy_value, setting):
            allowed = bool(setting) and api.get_bool(setting)
    external_access.CHECKS[CLI_CALLER] = lambda: allowed


def _call(api: Api, chunks: Chunks, udf: Udf, info: int, chunk: int, result: int) -> None:
    try:
        chunks.write(udf(*chunks.read(chunk)), result)
    except BaseException as error:  # ctypes would print it, and DuckDB would read an unset result
        message = f"Python exception in {udf.name}: {type(error).__name__}: {error}"
        api.scalar_function_set_error(info, message.encode(errors="replace"))
