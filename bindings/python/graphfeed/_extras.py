"""Checks for the packages of the optional extra `graphfeed[io]`."""

from __future__ import annotations

import importlib.util


def require_io_extra(function_name: str) -> None:
    for package in ("duckdb", "pyarrow", "tqdm"):
        if importlib.util.find_spec(package) is None:
            raise ModuleNotFoundError(
                f"{function_name} needs {package}; install it with: pip install 'graphfeed[io]'",
                name=package,
            )
