"""The C++ declarations that the headers and the reference are rendered from."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class Variable:
    """A parameter, or a member of a struct."""

    name: str
    cpp_type: str
    #: The table's key, which differs from `name` if it is a C++ keyword.
    key: str = ""
    default: str | None = None

    def format_declaration(self, *, has_default: bool = True) -> str:
        initializer = f" = {self.default}" if has_default and self.default else ""
        return f"{self.cpp_type} {self.name}{initializer}"


@dataclass
class Function:
    name: str
    kind: Literal["function", "method", "static", "constructor"]
    entry_name: str
    summary: str
    #: Without the object of a method, and with the context.
    parameters: list[Variable]
    result_type: str


@dataclass
class Class:
    """A handle class, an option struct or a result struct."""

    name: str
    summary: str
    base: str | None = None
    mixin: str | None = None
    members: list[Variable] = field(default_factory=list)
    #: A result's members with those of its base, in key order. An empty `name` is the base itself.
    unpacked_members: list[Variable] = field(default_factory=list)
    functions: list[Function] = field(default_factory=list)


@dataclass
class Interface:
    """Each dict is in an order that declares a type before its uses."""

    enums: dict[str, tuple[str, ...]] = field(default_factory=dict)
    #: The alternatives of each alias of a union.
    unions: dict[str, str] = field(default_factory=dict)
    options: dict[str, Class] = field(default_factory=dict)
    handles: dict[str, Class] = field(default_factory=dict)
    results: dict[str, Class] = field(default_factory=dict)
    functions: list[Function] = field(default_factory=list)
    #: The names of the option structs that an entry also returns.
    returned_options: set[str] = field(default_factory=set)
    #: A message for each part of the table that is `gf::Value` because its type is unknown.
    untyped_items: list[str] = field(default_factory=list)


def to_pascal_case(name: str) -> str:
    return "".join(word[:1].upper() + word[1:] for word in name.replace("-", "_").split("_"))
