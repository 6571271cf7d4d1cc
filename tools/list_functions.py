"""Print the contents of docs/functions.md, generated from the function table."""

from __future__ import annotations

import itertools

import graphfeed as gf

INTRODUCTION = """# Functions

Generated from the table by `make docs`. An argument marked `?` may be left out."""


def main() -> None:
    print(INTRODUCTION)
    entries = gf.describe_functions().items()
    for namespace, group in itertools.groupby(entries, lambda entry: entry[0].rpartition(".")[0]):
        print(f"\n## {namespace}\n")
        for name, entry in group:
            print(f"- **`{name}`** `{entry['signature']}`\n\n  {entry['summary']}")


if __name__ == "__main__":
    main()
