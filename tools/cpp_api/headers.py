"""Renders the headers of bindings/cpp/graphfeed/generated."""

from __future__ import annotations

import textwrap

from . import names
from .declarations import Class, Function, Interface, Variable, to_pascal_case

LINE_WIDTH = 100
#: As a template, a function costs compile time only in a file that calls it.
LAZY_PREFIX = "template <class = void>"
_TEMPLATE = """\
// {summary}
// Generated from the function table by `make docs`. The names are in tools/cpp_api/names.py.
#pragma once
{includes}

namespace gf {{

{body}

}}  // namespace gf
"""
_DISABLE_FALSE_WARNING = """\
// GCC reports the destructor of an empty `std::optional` in a temporary struct (GCC bug 80635).
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif"""


def _format_comment(text: str, indent: str = "") -> list[str]:
    prefix = f"{indent}// "
    return textwrap.wrap(text, LINE_WIDTH, initial_indent=prefix, subsequent_indent=prefix)


def _format_call(head: str, items: list[str], tail: str, indent: str) -> list[str]:
    """Return the lines of `head(items)tail`, wrapped between items."""
    lines = [f"{indent}{head}("]
    for index, item in enumerate(items):
        item += "," if index < len(items) - 1 else f"){tail}"
        separator = " " if index else ""
        if len(lines[-1] + separator + item) <= LINE_WIDTH:
            lines[-1] += separator + item
        else:
            lines.append(f"{indent}    {item}")
    return lines


def format_declaration(function: Function, indent: str = "") -> list[str]:
    """Return the lines of the function's comment and declaration."""
    specifier = {"static": "static ", "constructor": "explicit "}.get(function.kind, "")
    result = "" if function.kind == "constructor" else f"{function.result_type} "
    parameters = [parameter.format_declaration() for parameter in function.parameters]
    tail = " const;" if function.kind == "method" else ";"
    return [
        *_format_comment(function.summary, indent),
        indent + LAZY_PREFIX,
        *_format_call(specifier + result + function.name, parameters, tail, indent),
    ]


def format_enum(name: str, choices: tuple[str, ...]) -> str:
    return f"enum class {name} {{ {', '.join(map(to_pascal_case, choices))} }};"


def format_struct(struct: Class) -> str:
    bases = ", ".join(filter(None, [struct.base, struct.mixin]))
    members = [f"  {member.format_declaration()};" for member in struct.members]
    return "\n".join([f"struct {struct.name}{' : ' + bases if bases else ''} {{", *members, "};"])


def format_handle(owner: Class) -> str:
    bases = ", ".join(f"public {base}" for base in (owner.base, owner.mixin) if base)
    lines = textwrap.wrap(f"class {owner.name} : {bases} {{", LINE_WIDTH, subsequent_indent="    ")
    lines += [" public:", f"  using {owner.base}::{owner.base};"]
    for function in owner.functions:
        lines += ["", *format_declaration(function, "  ")]
    return "\n".join([*lines, "};"])


def format_unions(interface: Interface) -> str:
    return "\n".join(
        f"using {alias}{suffix} = OneOf{suffix}<{alternatives}>;"
        for alias, alternatives in sorted(interface.unions.items())
        for suffix in ("", "Ref")
    )


def _add_summary(declaration: Class, code: str) -> str:
    return "\n".join([*_format_comment(declaration.summary), code])


def _format_pack_enum(name: str, choices: tuple[str, ...]) -> str:
    cases = [
        f'    case {name}::{to_pascal_case(item)}: return gf_string("{item}");' for item in choices
    ]
    return "\n".join(
        [
            f"inline GfValue pack(Arena&, {name} choice) {{",
            "  switch (choice) {",
            *cases,
            "  }",
            "  return gf_int(static_cast<int64_t>(choice));",
            "}",
        ]
    )


def _format_pack_struct(struct: Class) -> str:
    lines = [
        LAZY_PREFIX,
        f"GfValue pack(Arena& arena, const {struct.name}& options) {{",
        f"  MapWriter writer(arena, {len(struct.members)});",
    ]
    for member in struct.members:
        value = f"options.{member.name}"
        arguments = [f'"{member.key}"', f"is_set({value})", value]
        lines += _format_call("writer.write_entry", arguments, ";", "  ")
    return "\n".join([*lines, "  return writer.get_map();", "}"])


def _format_unpack_struct(struct: Class) -> str:
    method = "read_hot_field" if struct.name in names.HOT_RESULTS else "read_field"

    def format_read(member: Variable) -> str:
        target = f"out.{member.name}" if member.name else f"static_cast<{member.cpp_type}&>(out)"
        return f'  reader.{method}("{member.key}", {target});'

    header = [
        LAZY_PREFIX,
        f"void unpack(Slot slot, {struct.name}& out) {{",
        "  MapReader reader(slot);",
    ]
    return "\n".join([*header, *map(format_read, struct.unpacked_members or struct.members), "}"])


def _format_argument(parameter: Variable, function: Function, interface: Interface) -> str:
    struct = interface.options.get(parameter.cpp_type.removeprefix("const ").removesuffix("&"))
    edges = next((item for item in function.parameters if item.cpp_type == "AdjacencyRef"), None)
    if edges and struct and any(member.name == "padded" for member in struct.members):
        return f"detail::add_padding_option({parameter.name}, {edges.name})"
    return parameter.name


def _format_definition(function: Function, owner_name: str | None, interface: Interface) -> str:
    qualified_name = f"{owner_name}::{function.name}" if owner_name else function.name
    result = "" if function.kind == "constructor" else f"{function.result_type} "
    parameters = [item.format_declaration(has_default=False) for item in function.parameters]
    tail = " const {" if function.kind == "method" else " {"
    lines = ["template <class>", *_format_call(result + qualified_name, parameters, tail, "")]
    lookup = "static const GfFunction* const entry_ = detail::find_function"
    lines += _format_call(lookup, [f'"{function.entry_name}"'], ";", "  ")
    arguments = ["entry_", "context", *(["*this"] if function.kind == "method" else [])]
    arguments += [
        _format_argument(item, function, interface)
        for item in function.parameters
        if item.name != "context"
    ]
    terminator = ";"
    if function.kind == "constructor":
        statement = "static_cast<Handle&>(*this) = detail::call_typed<Handle>"
    elif function.result_type == owner_name and owner_name in ("Loader", "HeteroLoader"):
        statement, terminator = f"return share_position_with(detail::call_typed<{owner_name}>", ");"
    else:
        statement = f"return detail::call_typed<{function.result_type}>"
    return "\n".join([*lines, *_format_call(statement, arguments, terminator, "  "), "}"])


def _format_header(summary: str, includes: list[str], blocks: list[str]) -> str:
    include_lines = "\n".join(f'#include "{path}"' for path in includes)
    return _TEMPLATE.format(summary=summary, includes=include_lines, body="\n\n".join(blocks))


def render_headers(interface: Interface) -> dict[str, str]:
    """Return the text of each header, by file name."""
    handles, results = interface.handles.values(), interface.results.values()
    options = [
        "\n".join(f"class {name};" for name in interface.handles),
        format_unions(interface),
        "\n".join(format_enum(*item) for item in interface.enums.items()),
        _DISABLE_FALSE_WARNING,
        *(_add_summary(struct, format_struct(struct)) for struct in interface.options.values()),
        "#pragma GCC diagnostic pop",
    ]
    classes = [
        "\n".join(f"struct {name};" for name in interface.results),
        *(_add_summary(owner, format_handle(owner)) for owner in handles),
        *(_add_summary(struct, format_struct(struct)) for struct in results),
        *("\n".join(format_declaration(function)) for function in interface.functions),
    ]
    returned_options = [
        struct for name, struct in interface.options.items() if name in interface.returned_options
    ]
    definitions = [
        "namespace detail {",
        *(_format_pack_enum(*item) for item in interface.enums.items()),
        *map(_format_pack_struct, interface.options.values()),
        *map(_format_unpack_struct, [*returned_options, *results]),
        "}  // namespace detail",
        *(
            _format_definition(item, owner.name, interface)
            for owner in handles
            for item in owner.functions
        ),
        *(_format_definition(function, None, interface) for function in interface.functions),
    ]
    return {
        "options.hpp": _format_header(
            "The option structs. A member that is not assigned takes the library's default.",
            ["../containers.hpp"],
            options,
        ),
        "classes.hpp": _format_header(
            "The classes, results and functions. A result's field that is none is empty, or -1.\n"
            "// Each function is a template only so that a file compiles just those that it calls.",
            ["../mixins.hpp"],
            classes,
        ),
        "definitions.hpp": _format_header(
            "The definitions of the functions of classes.hpp.",
            ["classes.hpp"],
            definitions,
        ),
    }
