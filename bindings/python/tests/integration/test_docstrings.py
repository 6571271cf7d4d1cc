"""Runs the examples in the package's docstrings with doctest."""

import doctest
import importlib
import pkgutil

import graphfeed as gf
import pytest

OPTIONAL_DEPENDENCIES = {"jax", "dgl", "duckdb", "pyarrow", "tqdm", "torch", "torch_geometric"}


def list_module_names():
    # An installed package also holds the shared library, which is not a Python module.
    submodules = pkgutil.walk_packages(gf.__path__, "graphfeed.")
    return ["graphfeed", *(info.name for info in submodules if "libgraphfeed" not in info.name)]


def import_module_or_skip(module_name):
    try:
        return importlib.import_module(module_name)
    except ModuleNotFoundError as error:
        if error.name not in OPTIONAL_DEPENDENCIES:
            raise
        pytest.skip(f"no {error.name}")


@pytest.mark.parametrize("module_name", list_module_names())
def test_docstring_examples_print_the_documented_output(module_name):
    results = doctest.testmod(
        import_module_or_skip(module_name),
        optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE,
        verbose=False,
    )
    assert results.failed == 0, "the captured stdout lists the failed examples"
