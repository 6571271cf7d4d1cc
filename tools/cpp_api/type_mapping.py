"""Maps the types of the table's signatures to C++ types, and declares the structs they need."""

from __future__ import annotations

from dataclasses import replace
from itertools import count

from . import names
from .declarations import Class, Interface, Variable, to_pascal_case
from .signatures import UNKNOWN, Field, Type, make_union, parse_type

_SCALARS = {"bool": "bool", "int": "int64_t", "float": "double", "string": "std::string"}
_LEAF_TYPES = {**_SCALARS, "tensor": "Tensor", "any": "Value", "function": "Value"}
_RESULT_DEFAULTS = {"bool": "false", "int64_t": "-1", "double": "0"}
_CPP_KEYWORDS = {"auto", "class", "default", "delete", "inline", "new", "operator", "signed"}


def to_identifier(key: str) -> str:
    return f"{key}_" if key in _CPP_KEYWORDS else key


def has_hetero_variant(handle_name: str) -> bool:
    return handle_name in names.HANDLES and bool(names.HANDLES[handle_name].hetero_summary)


def split_union(union: Type) -> tuple[Type, bool]:
    """Return `union` without `none` and a bare `map`, and whether it had that `map`."""
    if union.kind != "union":
        return union, False
    alternatives = [item for item in union.arguments if item not in (Type("none"), Type("map"))]
    return make_union(alternatives or [UNKNOWN]), Type("map") in union.arguments


def _find_record(parent: Type) -> Type | None:
    return next((node for node in parent.iter_nodes() if node.kind == "record"), None)


def _name_record(parent: Type, name: str) -> Type:
    """Return `parent` with `name` in place of its record."""
    if parent.kind == "record":
        return Type(name)
    return replace(parent, arguments=tuple(_name_record(item, name) for item in parent.arguments))


class TypeMapper:
    """Adds to `interface` each enum, struct and handle class that a mapped type refers to.

    A `prefix` is "Hetero" in a function of a heterogeneous class, and otherwise "". It is None
    where a value may be of either kind. A `location` names the item in `untyped_items`.
    """

    def __init__(self, interface: Interface) -> None:
        self._interface = interface
        self._option_fields: dict[str, tuple[Field, ...]] = {}
        self._result_fields: dict[str, dict[str, Type]] = {}

    def _report_untyped(self, location: str) -> str:
        if location not in self._interface.untyped_items:
            self._interface.untyped_items.append(location)
        return "Value"

    def declare_handle(self, name: str, prefix: str = "") -> str:
        """Return the C++ name of the variant of the handle class `name`."""
        prefix = prefix if has_hetero_variant(name) else ""
        if prefix + name not in self._interface.handles:
            spec = names.HANDLES.get(name, names.ClassNames(f"The library's `{name}` object."))
            base = self.declare_handle(spec.base, prefix) if spec.base else "Handle"
            summary = spec.hetero_summary if prefix else spec.summary
            mixin = spec.mixin and spec.mixin.format(prefix)
            self._interface.handles[prefix + name] = Class(
                prefix + name, summary or "", base, mixin
            )
        return prefix + name

    def _map_objects(self, objects: Type, location: str, *, is_borrowed: bool) -> str:
        """Map a union of tensors, pairs and objects, or one object of either graph kind."""
        if objects.kind != "union":
            prefixes = ["", "Hetero"] if has_hetero_variant(objects.kind) else [""]
            alternatives = [self.declare_handle(objects.kind, prefix) for prefix in prefixes]
        else:
            alternatives = []
            for item in objects.arguments:
                if item.kind[0].isupper():
                    alternatives.append(self.declare_handle(item.kind))
                elif item.kind in ("tensor", "bool"):
                    alternatives.append(_LEAF_TYPES[item.kind])
                elif item.kind == "tuple" and len(item.arguments) == 2:
                    alternatives.append("TensorPair")
                else:
                    return self._report_untyped(location)
        arguments, suffix = ", ".join(alternatives), "Ref" if is_borrowed else ""
        if alias := names.UNION_NAMES.get(arguments):
            self._interface.unions[alias] = arguments
            return alias + suffix
        return f"OneOf{suffix}<{arguments}>"

    def _declare_enum(self, union: Type, key: str, owner_name: str) -> str:
        choices = tuple(item.kind.strip('"') for item in union.arguments or [union])
        name = names.ENUM_NAMES.get(choices[0], to_pascal_case(key))
        if self._interface.enums.setdefault(name, choices) != choices:
            name = owner_name.removesuffix("Options") + name
            self._interface.enums[name] = choices
        return name

    def _declare_options(self, record: Type, preferred_name: str) -> str:
        candidates = (preferred_name + (str(i) if i > 1 else "") for i in count(1))
        name = next(
            name
            for name in candidates
            if self._option_fields.setdefault(name, record.fields) == record.fields
        )
        if name != preferred_name:
            self._report_untyped(f"{preferred_name}, which names two different sets of options")
        if name not in self._interface.options:
            members = [self._map_option(option, name) for option in record.fields]
            self._interface.options[name] = Class(name, "", members=members)
        return name

    def _map_option(self, option: Field, struct_name: str) -> Variable:
        location = f"{struct_name}.{option.name}"
        nested_name = struct_name.removesuffix("Options") + to_pascal_case(option.name)
        cpp_type = self._map_input(option.type, option.name, struct_name, nested_name)
        needs_optional = (
            cpp_type in _SCALARS.values()
            or cpp_type in self._interface.enums
            or cpp_type in self._interface.options
            or location in names.OPTIONS_WITH_EMPTY_VALUE
        )
        cpp_type = "TensorOption" if cpp_type == "Tensor" else cpp_type
        cpp_type = f"std::optional<{cpp_type}>" if needs_optional else cpp_type
        # With an initializer, -Wextra accepts aggregate initialization that omits the member.
        return Variable(to_identifier(option.name), cpp_type, option.name, default="{}")

    def _map_input(self, node: Type, key: str, owner_name: str, record_name: str) -> str:
        """Return the owning C++ type of an option, or of a part of a parameter."""

        def map_part(part: Type) -> str:
            return self._map_input(part, key, owner_name, record_name)

        node, is_by_type = split_union(node)
        alternatives = node.arguments if node.kind == "union" else (node,)
        if is_by_type:
            return f"ByType<{map_part(node)}>"
        if all(item.kind.startswith('"') for item in alternatives):
            return self._declare_enum(node, key, owner_name)
        if node.kind in _LEAF_TYPES:
            return _LEAF_TYPES[node.kind]
        if all(item.kind in _SCALARS for item in alternatives):
            return "Value"
        if node.kind == "record":
            return self._declare_options(node, record_name)
        if node.kind == "tuple" and len(node.arguments) == 2:
            return "TensorPair"
        if node.kind in ("list", "map") and node.arguments:
            template = "std::vector" if node.kind == "list" else "OptionMap"
            return f"{template}<{map_part(node.arguments[0])}>"
        if node.kind == "union" or node.kind[0].isupper():
            return self._map_objects(node, f"{owner_name}.{key}", is_borrowed=False)
        return self._report_untyped(f"{owner_name}.{key}")

    def map_parameter(
        self, parameter: Field, prefix: str | None, function_name: str, record_name: str
    ) -> str:
        """Return the C++ type of `parameter`. `record_name` names its option struct, if any."""
        node, is_by_type = split_union(parameter.type)
        if node.kind[0].isupper() and (prefix is not None or not has_hetero_variant(node.kind)):
            cpp_type = self.declare_handle(node.kind, prefix or "")
        else:
            cpp_type = self._map_input(node, parameter.name, function_name, record_name)
        if is_by_type and prefix != "":
            return f"const ByType<{cpp_type}>&"
        if cpp_type in self._interface.unions or cpp_type.startswith("OneOf<"):
            return self._map_objects(node, function_name, is_borrowed=True)
        if cpp_type.startswith("std::vector<"):
            return cpp_type.replace("std::vector", "ListRef", 1)
        is_scalar = cpp_type in _RESULT_DEFAULTS or cpp_type in self._interface.enums
        if parameter.is_optional and (is_scalar or cpp_type == "std::string"):
            return f"const std::optional<{cpp_type}>&"
        return cpp_type if is_scalar else f"const {cpp_type}&"

    def collect_result_fields(
        self, signature_type: Type, named_type: Type | None, name: str
    ) -> Type:
        """Store the fields of the record in `signature_type`, and return the type that names it.

        `named_type` is the type from names.py, if it has one. Otherwise the struct is `name`.
        """
        record = _find_record(signature_type)
        named_type = named_type or _name_record(signature_type, name)
        if record is None:
            return named_type
        name = next((node.kind for node in named_type.iter_nodes() if node.kind[0].isupper()), name)
        spec = names.RESULTS.get(name, names.ClassNames(""))
        types = {
            key: parse_type(text) for text, keys in spec.fields.items() for key in keys.split()
        }
        for item in record.fields:
            nested_name = name + to_pascal_case(item.name)
            field_type = self.collect_result_fields(item.type, types.get(item.name), nested_name)
            fields = self._result_fields.setdefault(name, {})
            if fields.get(item.name, UNKNOWN) == UNKNOWN:
                fields[item.name] = field_type
        return named_type

    def _depends_on_graph_kind(self, parent: Type) -> bool:
        return any(
            node == Type("map")
            or node.kind == "by_relation"
            or has_hetero_variant(node.kind)
            or any(
                map(self._depends_on_graph_kind, self._result_fields.get(node.kind, {}).values())
            )
            for node in parent.iter_nodes()
        )

    def _declare_result(self, name: str, prefix: str | None) -> str:
        prefix = prefix if self._depends_on_graph_kind(Type(name)) else ""
        cpp_name = (prefix or "") + name
        if cpp_name in self._interface.results:
            return cpp_name
        spec = names.RESULTS.get(name, names.ClassNames(""))
        summary = f"`{name}` for a `HeteroGraph`." if prefix else spec.summary
        struct = Class(cpp_name, summary, mixin=spec.mixin and spec.mixin.format(prefix or ""))
        if spec.base:
            struct.base = self.map_result(Type(spec.base), prefix, name)
            if struct.base in self._interface.results:
                struct.unpacked_members = list(self._interface.results[struct.base].members)
        for key, field_type in self._result_fields[name].items():
            if field_type.kind == "base":
                struct.unpacked_members.append(Variable("", struct.base or "", key))
            elif all(member.key != key for member in struct.unpacked_members):
                cpp_type = self.map_result(field_type, prefix, f"{name}.{key}")
                default = _RESULT_DEFAULTS.get(cpp_type)
                struct.members.append(Variable(to_identifier(key), cpp_type, key, default))
                struct.unpacked_members.append(struct.members[-1])
        self._interface.results[cpp_name] = struct
        return cpp_name

    def map_result(self, node: Type, prefix: str | None, location: str) -> str:
        """Return the C++ type of a result, after `collect_result_fields` has seen every entry."""
        node, is_by_type = split_union(node)
        if is_by_type:
            item_type = self.map_result(node, prefix, location)
            template = {"": "{}", "Hetero": "Map<{}>", None: "ByType<{}>"}[prefix]
            return template.format(item_type)
        if node.kind == "by_relation":
            item_type = self.map_result(node.arguments[0], prefix, location)
            return f"ByRelation<{item_type}>" if prefix else item_type
        if node.kind in _LEAF_TYPES or node.kind == "none":
            return _LEAF_TYPES.get(node.kind, "void")
        if node.kind in self._result_fields:
            return self._declare_result(node.kind, prefix)
        if node.kind in self._option_fields:
            self._interface.returned_options.add(node.kind)
            return node.kind
        if node.kind == "union" and all(item.kind[0] == '"' for item in node.arguments):
            return "std::string"
        if node.kind == "union" and all(item.kind in _SCALARS for item in node.arguments):
            return "Value"
        if node.kind[0].isupper() and (prefix is not None or not has_hetero_variant(node.kind)):
            return self.declare_handle(node.kind, prefix or "")
        if node.kind == "union" or node.kind[0].isupper():
            return self._map_objects(node, location, is_borrowed=False)
        templates = {
            ("list", 1): "std::vector",
            ("map", 1): "Map",
            ("tuple", 2): "std::pair",
            ("poll", 1): "PollResult",
            ("one_or_list", 1): "OneOrList",
        }
        if (node.kind, len(node.arguments)) not in templates:
            return self._report_untyped(location)
        arguments = ", ".join(self.map_result(item, prefix, location) for item in node.arguments)
        return f"{templates[node.kind, len(node.arguments)]}<{arguments}>"
