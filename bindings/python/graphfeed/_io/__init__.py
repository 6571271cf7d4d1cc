"""Reads files and tables through DuckDB. Most of its modules need `graphfeed[io]`."""
