"""The exported symbols and function signatures that compiled programs depend on."""

import subprocess

import graphfeed as gf
from support.processes import REPOSITORY_ROOT


def test_abi_matches_the_recorded_symbols_and_signatures():
    """Adding to abi.txt is compatible. Removing a line or an accepted type breaks programs."""
    nm_result = subprocess.run(
        ["nm", "-D", "--defined-only", gf._native.LIBRARY_PATH],
        capture_output=True,
        text=True,
        check=True,
    )
    symbols = sorted(line.split()[-1] for line in nm_result.stdout.splitlines())
    functions = [
        name + description["signature"]
        for name, description in gf.describe_functions().items()
        if "._CAPI_" in name
    ]
    assert all(symbol.startswith("gf_") for symbol in symbols)
    assert symbols + functions == (REPOSITORY_ROOT / "tests" / "abi.txt").read_text().splitlines()
