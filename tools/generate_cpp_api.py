"""Write the typed C++ headers and docs/cpp-api.md from the function table.

With --check, write nothing, and fail if a file is outdated.
"""

from __future__ import annotations

import argparse
import sys
from pathlib import Path

import graphfeed as gf
from cpp_api.declarations import Interface
from cpp_api.headers import render_headers
from cpp_api.interface import build_interface
from cpp_api.reference import render_reference

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
HEADER_DIRECTORY = REPOSITORY_ROOT / "bindings/cpp/graphfeed/generated"


def render_files(interface: Interface) -> dict[Path, str]:
    headers = {HEADER_DIRECTORY / name: text for name, text in render_headers(interface).items()}
    return {**headers, REPOSITORY_ROOT / "docs/cpp-api.md": render_reference(interface)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true")
    is_check = parser.parse_args().check
    interface = build_interface(gf.describe_functions())
    for item in interface.untyped_items:
        print(f"no C++ type for {item}; see tools/cpp_api/names.py", file=sys.stderr)
    for path, text in render_files(interface).items():
        if path.exists() and path.read_text() == text:
            continue
        if is_check:
            sys.exit(f"{path} is outdated; run `make docs`")
        path.write_text(text)


if __name__ == "__main__":
    main()
