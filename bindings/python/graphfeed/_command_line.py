"""Converts edge lists to graphfeed datasets, and describes datasets."""

from __future__ import annotations

import argparse
import inspect
import os
import re
import sys
from collections.abc import Sequence
from typing import Any

from ._dataset_summary import format_summary
from .dataset import open_dataset, save_dataset
from .edge_files import read_graph
from .errors import BadValueError, Error

_INTERRUPTED_STATUS = 130


def _parse_column(text: str) -> int | str:
    return int(text) if text.isascii() and text.removeprefix("-").isdigit() else text


def _parse_separator(text: str) -> str:
    return "\t" if text in ("\\t", "tab") else text


def _parse_relation_pair(text: str) -> tuple[str, str]:
    relation, separator, reverse = text.partition("=")
    if not separator:
        raise argparse.ArgumentTypeError(f"{text!r} is not of the form RELATION=REVERSE")
    return relation, reverse


def _add_read_options(parser: argparse.ArgumentParser) -> None:
    """Add an option for each parameter of `read_graph`, under the same name."""
    columns = parser.add_argument_group("columns, by name or by index from 0")
    for name, meaning in {
        "src": "the sources; by default, the first column or one named like 'source'",
        "dst": "the destinations; by default, the second column or one named like 'target'",
        "weights": "the sampling weights",
        "times": "the edge times, as whole numbers or dates",
        "relation": "the relation names",
    }.items():
        columns.add_argument(f"--{name}", type=_parse_column, metavar="COLUMN", help=meaning)
    switch = argparse.BooleanOptionalAction
    add_option = parser.add_argument_group("graph").add_argument
    add_option("--src-type", metavar="NAME", help="the node type of the sources")
    add_option("--dst-type", metavar="NAME", help="the node type of the destinations")
    add_option("--undirected", action=switch, help="add the reverse of each edge")
    add_option(
        "--reverse",
        nargs="*",
        type=_parse_relation_pair,
        metavar="RELATION=REVERSE",
        help="the relations that are reverses of each other; no value declares none",
    )
    add_option("--string-ids", action="store_true", help="keep numeric IDs as strings")
    add_option("--time-format", metavar="FORMAT", help="a strptime format, excel or number")
    add_option("--time-unit", choices=["s", "ms", "us", "ns"], help="the unit for dates (us)")
    add_option("--time-scale", type=int, metavar="FACTOR", help="multiplies numeric times")
    add_option = parser.add_argument_group("text files").add_argument
    add_option("--header", action=switch, help="whether the first row holds the column names")
    add_option(
        "--separator", type=_parse_separator, help="such as ';' or '\\t'; ' ' is any whitespace"
    )
    add_option("--quote", help="the character that encloses a field, or ''")
    add_option("--escape", metavar="CHARACTER", help="precedes a quote in a quoted field")
    add_option("--comment", help="the text that starts a comment line, or ''")
    add_option("--skip-rows", type=int, metavar="COUNT", help="the lines to skip at the start")
    add_option("--encoding", help="such as utf-16 or cp1252")
    add_option("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, '.' or ','")


def _create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="graphfeed", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    summary = "read an edge list, and store it as a dataset"
    convert = commands.add_parser("convert", help=summary, description=summary)
    convert.add_argument("edges", nargs="+", help="a text or Parquet file, or its parts")
    convert.add_argument("dataset", help="a new or empty directory, or a dataset to replace")
    convert.add_argument("--quiet", action="store_true", help="print no progress bar or summary")
    _add_read_options(convert)
    summary = "print a dataset's counts, degrees and sizes"
    info = commands.add_parser("info", help=summary, description=summary)
    info.add_argument("dataset", help="the dataset's directory")
    info.add_argument("--verify", action="store_true", help="also verify the tables' checksums")
    return parser


def _convert_edges(edges: list[str], dataset: str, quiet: bool, **options: Any) -> None:
    # With a forgotten argument, as in `convert part-*.csv`, this fails before the parts are read.
    if os.path.isfile(dataset):
        raise BadValueError(
            f"the dataset {dataset!r} is a file; name a directory as the last argument"
        )
    options = {name: value for name, value in options.items() if value is not None}
    if "reverse" in options:
        options["reverse"] = dict(options["reverse"])
    save_dataset(dataset, read_graph(edges, progress=not quiet, **options))
    if not quiet:
        print(format_summary(open_dataset(dataset)))


def _print_info(dataset: str, verify: bool) -> None:
    print(format_summary(open_dataset(dataset, verify=verify)))
    if verify:
        print("All checksums match.")


def _rewrite_options(message: str) -> str:
    """Spell the options that a message recommends, such as `header=False`, as flags."""
    rule_start = message.rfind("pass ")
    if rule_start < 0:
        return message

    def format_flag(match: re.Match[str]) -> str:
        flag, value = match[1].replace("_", "-"), match[2]
        return {"True": f"--{flag}", "False": f"--no-{flag}", None: f"--{flag}"}.get(
            value, f"--{flag} {value}"
        )

    names = "|".join(inspect.signature(read_graph).parameters)
    return message[:rule_start] + re.sub(
        rf"\b({names})\b(?:=('[^']*'|\w+))?", format_flag, message[rule_start:]
    )


def main(arguments: Sequence[str] | None = None) -> None:
    options = vars(_create_parser().parse_args(arguments))
    run_command: Any = _convert_edges if options.pop("command") == "convert" else _print_info
    try:
        run_command(**options)
        sys.stdout.flush()
    except (Error, ModuleNotFoundError) as error:
        sys.exit(f"graphfeed: {_rewrite_options(str(error))}")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED_STATUS)
    except BrokenPipeError:
        # Python would report the error again when it flushes stdout at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
