"""The loadable extension for the DuckDB CLI.

DuckDB calls bootstrap.c, which starts Python inside the CLI and calls extension.py. That registers
the same UDFs as every other interface, through DuckDB's C API.
"""
