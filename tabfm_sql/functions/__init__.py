"""SQL generation and the Arrow UDFs: the only code that knows DuckDB.

A public macro in ../sql calls the UDF `tabfm_plan` while DuckDB binds the statement. That returns
the SQL to run in the macro's place, which passes the context to one UDF and each batch of query
rows to another.
"""
