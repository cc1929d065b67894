"""A file for each SQL function. `udf/functions.py` declares them, and `call.py` has what they get.

None of them knows DuckDB.
"""
