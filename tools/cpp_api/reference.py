"""Renders docs/cpp-api.md."""

from __future__ import annotations

from pathlib import Path

from .declarations import Class, Interface
from .headers import (
    LAZY_PREFIX,
    format_declaration,
    format_enum,
    format_handle,
    format_struct,
    format_unions,
)


def _format_code(blocks: list[str]) -> str:
    lines = [line for line in "\n\n".join(blocks).split("\n") if line.strip() != LAZY_PREFIX]
    return "\n".join(["```cpp", *lines, "```"])


def _format_section(declaration: Class, code: str) -> str:
    return "\n\n".join(
        filter(None, [f"### {declaration.name}", declaration.summary, _format_code([code])])
    )


def render_reference(interface: Interface) -> str:
    enums = "\n".join(format_enum(*item) for item in interface.enums.items())
    functions = ["\n".join(format_declaration(function)) for function in interface.functions]
    sections = [
        Path(__file__).with_name("reference_introduction.md").read_text().rstrip(),
        "## Classes",
        *(_format_section(owner, format_handle(owner)) for owner in interface.handles.values()),
        "## Functions",
        _format_code(functions),
        "## Results",
        *(_format_section(struct, format_struct(struct)) for struct in interface.results.values()),
        "## Options",
        _format_code([format_unions(interface), enums]),
        *(_format_section(struct, format_struct(struct)) for struct in interface.options.values()),
    ]
    return "\n\n".join(sections) + "\n"
