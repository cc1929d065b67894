"""SQL generation and the Arrow UDFs: with the macros in ../sql, the only code that knows DuckDB.

`functions.py` declares the SQL functions. Each is a macro that calls the UDF `tabfm_plan` while
DuckDB binds the statement. That returns the SQL to run in the macro's place, which streams the
context into Python and calls the function's task.
"""
