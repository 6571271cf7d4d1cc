"""Parses the signatures of the function table, such as `(x: tensor, options?: {add: bool})`."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass


@dataclass(frozen=True)
class Type:
    """A node of a type expression.

    `kind` is a name such as "tensor", "Graph" or "list", a quoted string, or one of "union",
    "tuple" and "record". `arguments` are the types in brackets, or the union's alternatives.
    """

    kind: str
    arguments: tuple[Type, ...] = ()
    fields: tuple[Field, ...] = ()

    def iter_nodes(self) -> Iterator[Type]:
        """Yield this type and its arguments recursively, without the types of a record's fields."""
        yield self
        for argument in self.arguments:
            yield from argument.iter_nodes()


@dataclass(frozen=True)
class Field:
    """A parameter, an option, or a key of a result."""

    name: str
    type: Type
    is_optional: bool = False


#: The type of a field without an annotation, and of a result that is described in prose.
UNKNOWN = Type("unknown")


class _Parser:
    def __init__(self, text: str) -> None:
        self._tokens = [*re.findall(r'"[^"]*"|\w+|\S', text), ""][::-1]

    def accept_token(self, token: str) -> bool:
        is_match = self._tokens[-1] == token
        if is_match:
            self._tokens.pop()
        return is_match

    def expect_token(self, token: str) -> None:
        if not self.accept_token(token):
            raise ValueError(f"expected {token!r}, got {self._tokens[-1]!r}")

    def _parse_name(self) -> str:
        if not re.match(r'["\w]', self._tokens[-1]):
            raise ValueError(f"expected a name, got {self._tokens[-1]!r}")
        return self._tokens.pop()

    def parse_fields(self, closing_token: str) -> tuple[Field, ...]:
        fields = []
        while not self.accept_token(closing_token):
            name, is_optional = self._parse_name(), self.accept_token("?")
            field_type = self.parse_union() if self.accept_token(":") else UNKNOWN
            fields.append(Field(name, field_type, is_optional))
            self.accept_token(",")
        return tuple(fields)

    def _parse_arguments(self) -> tuple[Type, ...]:
        arguments = [self.parse_union()]
        while self.accept_token(","):
            arguments.append(self.parse_union())
        self.expect_token("]")
        return tuple(arguments)

    def _parse_alternative(self) -> Type:
        if self.accept_token("{"):
            return Type("record", fields=self.parse_fields("}"))
        if self.accept_token("["):
            return Type("tuple", self._parse_arguments())
        name = self._parse_name()
        return Type(name, self._parse_arguments() if self.accept_token("[") else ())

    def parse_union(self) -> Type:
        alternatives = [self._parse_alternative()]
        while self.accept_token("|"):
            alternatives.append(self._parse_alternative())
        return make_union(alternatives)


def make_union(alternatives: list[Type]) -> Type:
    return alternatives[0] if len(alternatives) == 1 else Type("union", tuple(alternatives))


def parse_type(text: str) -> Type:
    """Return the type that `text` denotes, or `UNKNOWN` if it is not a type expression."""
    parser = _Parser(text)
    try:
        parsed = parser.parse_union()
        parser.expect_token("")
    except ValueError:
        return UNKNOWN
    return parsed


def parse_signature(text: str) -> tuple[tuple[Field, ...], Type]:
    """Return the parameters and the result type. Raise ValueError for malformed parameters."""
    parameters, _, result = text.partition(" -> ")
    parser = _Parser(parameters)
    parser.expect_token("(")
    return parser.parse_fields(")"), parse_type(result)
