"""Builds the C++ declarations from the function table and names.py."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace
from typing import Literal

from . import names
from .declarations import Function, Interface, Variable, to_pascal_case
from .signatures import Field, Type, parse_signature, parse_type
from .type_mapping import TypeMapper, has_hetero_variant, to_identifier

_KIND_BY_SEPARATOR: dict[str, Literal["function", "method", "static", "constructor"]] = {
    "": "function",
    ".": "method",
    "::": "static",
    "()": "constructor",
}
_CONTEXT_PARAMETER = Variable("context", "const Context&", default="{}")


@dataclass
class _Entry:
    name: str
    summary: str
    parameters: tuple[Field, ...]
    result: Type
    spec: names.EntryNames


def _get_default_names(entry_name: str, parameters: tuple[Field, ...]) -> names.EntryNames:
    name = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", "_", entry_name.partition("._CAPI_")[2]).lower()
    first_type = parameters[0].type.kind if parameters else "none"
    return names.EntryNames(f"{first_type}.{name}" if first_type[0].isupper() else name)


def _split_path(path: str) -> tuple[str, str, str]:
    """Return the class, the separator and the function of an `EntryNames.path`."""
    match = re.fullmatch(r"(\w+)(\.|::|\(\))(\w*)", path)
    return (match[1], match[2], match[3] or match[1]) if match else ("", "", path)


def _parse_entry(name: str, description: dict[str, str], mapper: TypeMapper) -> _Entry:
    parameters, result = parse_signature(description["signature"])
    spec = names.ENTRIES.get(name) or _get_default_names(name, parameters)
    default_name = to_pascal_case(_split_path(spec.path)[2]) + "Result"
    named_result = parse_type(spec.result) if spec.result else None
    result = mapper.collect_result_fields(result, named_result, default_name)
    return _Entry(name, description["summary"], parameters, result, spec)


def _map_parameters(entry: _Entry, prefix: str | None, mapper: TypeMapper) -> list[Variable]:
    function_name = to_pascal_case(_split_path(entry.spec.path)[2])
    option_names = iter(entry.spec.options)
    variables = []
    for index, parameter in enumerate(entry.parameters):
        record_name = function_name + to_pascal_case(parameter.name)
        if any(node.kind == "record" for node in parameter.type.iter_nodes()):
            record_name = next(option_names, record_name)
        cpp_type = mapper.map_parameter(parameter, prefix, function_name, record_name)
        has_default = all(later.is_optional for later in entry.parameters[index:])
        default = "{}" if has_default else None
        variables.append(Variable(to_identifier(parameter.name), cpp_type, default=default))
    # An optional output follows the context, which more callers pass.
    has_output = bool(variables) and variables[-1].name == "out" and bool(variables[-1].default)
    variables.insert(len(variables) - has_output, _CONTEXT_PARAMETER)
    return variables


def _list_prefixes(entry: _Entry, class_name: str) -> list[str | None]:
    """Return the `TypeMapper` prefix of each variant of the entry's function."""
    if class_name.startswith("Hetero"):
        return ["Hetero"]
    if entry.spec.is_homogeneous_only:
        return [""]
    return ["", "Hetero"] if has_hetero_variant(class_name) or entry.spec.hetero_name else [None]


def _add_functions(entry: _Entry, interface: Interface, mapper: TypeMapper) -> None:
    class_name, separator, name = _split_path(entry.spec.path)
    kind = _KIND_BY_SEPARATOR[separator]
    for prefix in _list_prefixes(entry, class_name):
        parameters = _map_parameters(entry, prefix, mapper)[kind == "method" :]
        result_type = mapper.map_result(entry.result, prefix, f"the result of {entry.name}")
        function = Function(name, kind, entry.name, entry.summary, parameters, result_type)
        if not class_name:
            function.name = (prefix and entry.spec.hetero_name) or name
            interface.functions.append(function)
            continue
        owner = mapper.declare_handle(class_name.removeprefix("Hetero"), prefix or "")
        interface.handles[owner].functions.append(
            replace(function, name=owner) if kind == "constructor" else function
        )


def _rewrite_summaries(interface: Interface) -> None:
    """Replace the entry names in summaries with C++ names, and describe each option struct."""
    qualified_functions = [(function.name, function) for function in interface.functions] + [
        (owner.name if item.kind == "constructor" else f"{owner.name}::{item.name}", item)
        for owner in interface.handles.values()
        for item in owner.functions
    ]
    cpp_names = {function.entry_name: name for name, function in reversed(qualified_functions)}
    for _, function in qualified_functions:
        function.summary = re.sub(
            r"[\w.]+\._CAPI_\w+", lambda match: cpp_names.get(match[0], match[0]), function.summary
        )
    for struct in interface.options.values():
        user_names = {
            f"`{cpp_names[function.entry_name]}`": None
            for _, function in qualified_functions
            if any(re.search(rf"\b{struct.name}\b", item.cpp_type) for item in function.parameters)
        }
        struct.summary = f"For {', '.join(user_names)}." if user_names else ""


def build_interface(descriptions: dict[str, dict[str, str]]) -> Interface:
    """Return the interface for `descriptions`, a result of `graphfeed.describe_functions`."""
    interface = Interface()
    mapper = TypeMapper(interface)
    for name in names.HANDLES:
        mapper.declare_handle(name)
        mapper.declare_handle(name, "Hetero")
    entries = [
        _parse_entry(name, description, mapper)
        for name, description in descriptions.items()
        if "._CAPI_" in name and name not in names.OMITTED_ENTRIES
    ]
    for entry in entries:
        _add_functions(entry, interface, mapper)
    for owner in interface.handles.values():
        owner.functions.sort(key=lambda function: (function.kind == "method", function.name))
    _rewrite_summaries(interface)
    return interface
