"""Print docs/python-api.md, from the signatures and docstrings of the Python package.

The source is parsed and not imported, so this needs neither torch nor the built library. A module's
`__all__` selects what is documented. The script fails if a public item has no docstring, or if a
parameter is missing from `Args:`.
"""

from __future__ import annotations

import ast
import functools
import importlib.util
import itertools
import re
import sys
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

SOURCE_DIRECTORY = Path(__file__).resolve().parents[1] / "bindings" / "python"
DOCUMENTED_MODULES = [
    "graphfeed",
    "graphfeed.config",
    "graphfeed.pyg",
    "graphfeed.pyg.lightning",
    "graphfeed.dgl",
    "graphfeed.nn",
    "graphfeed.optim",
    "graphfeed.torch",
    "graphfeed.distributed",
    "graphfeed.typing",
]
DOCUMENTED_SPECIAL_METHODS = {"__call__", "__iter__", "__len__"}
#: The sections whose entries have the form `name, name: description`.
NAMED_ENTRY_SECTIONS = {"Args", "Attributes", "Raises"}
MAX_SIGNATURE_WIDTH = 100
INTRODUCTION = """# Python API reference

Generated from the docstrings by `tools/generate_python_reference.py`. [python.md](python.md)
describes the array types, streams and settings that all calls share."""


class Module(NamedTuple):
    name: str
    path: Path
    tree: ast.Module


class Definition(NamedTuple):
    """A class, function or type alias, and the module that defines it."""

    module: Module
    node: ast.ClassDef | ast.FunctionDef | ast.AnnAssign


class Method(NamedTuple):
    module: Module
    node: ast.FunctionDef


@functools.cache
def parse_module(name: str) -> Module:
    path = SOURCE_DIRECTORY.joinpath(*name.split("."))
    path = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    return Module(name, path, ast.parse(path.read_text()))


def list_exported_names(module: Module) -> list[str]:
    for node in module.tree.body:
        if isinstance(node, ast.Assign) and ast.unparse(node.targets[0]) == "__all__":
            return list(ast.literal_eval(node.value))
    sys.exit(f"{module.name} has no __all__")


def find_definition(module: Module, name: str) -> Definition | None:
    """Follow relative imports to the definition of `name`. Return None for any other import."""
    for node in module.tree.body:
        if isinstance(node, (ast.ClassDef, ast.FunctionDef)) and node.name == name:
            return Definition(module, node)
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) == name:
            return Definition(module, node)
        if isinstance(node, ast.ImportFrom) and node.level and node.module:
            if name not in (alias.name for alias in node.names):
                continue
            is_package = module.path.name == "__init__.py"
            package = module.name if is_package else module.name.rpartition(".")[0]
            source = importlib.util.resolve_name(f"{'.' * node.level}{node.module}", package)
            return find_definition(parse_module(source), name)
    return None


def list_base_names(node: ast.ClassDef) -> list[str]:
    return [ast.unparse(base).partition("[")[0] for base in node.bases]


def iterate_methods(module: Module, node: ast.ClassDef) -> Iterator[Method]:
    """Yield the methods of a class, and then those that it inherits within the package."""
    yield from (Method(module, child) for child in node.body if isinstance(child, ast.FunctionDef))
    for base_name in list_base_names(node):
        base = find_definition(module, base_name)
        if base and isinstance(base.node, ast.ClassDef):
            yield from iterate_methods(base.module, base.node)


def require_docstring(node: ast.ClassDef | ast.FunctionDef | ast.Module, name: str) -> str:
    return ast.get_docstring(node) or sys.exit(f"{name} has no docstring")


def split_sections(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the description, and the dedented body of each section such as `Args:`."""
    description, *parts = re.split(r"^([A-Z]\w+):\n", docstring, flags=re.MULTILINE)
    bodies = (textwrap.dedent(body).strip() for body in parts[1::2])
    return description.strip(), dict(zip(parts[::2], bodies, strict=True))


def split_entries(section_body: str) -> Iterator[tuple[list[str], str]]:
    """Yield the names and the description of each entry. Continuation lines are indented."""
    for entry in filter(None, re.split(r"\n(?=\S)", section_body)):
        names, _, description = " ".join(entry.split()).partition(": ")
        yield names.split(", "), description


def format_docstring(docstring: str) -> Iterator[str]:
    description, sections = split_sections(docstring)
    yield description
    for title, body in sections.items():
        if title in NAMED_ENTRY_SECTIONS:
            yield f"**{title}:**"
            yield "\n".join(
                f"- {', '.join(f'`{name}`' for name in names)}: {text}"
                for names, text in split_entries(body)
            )
        elif title == "Example":
            yield f"**Example:**\n\n```pycon\n{body}\n```"
        else:
            yield f"**{title}:** {' '.join(body.split())}"


def list_option_parameters(module: Module, class_name: str) -> list[str]:
    """Return the fields of a `TypedDict`, each `Annotated[type, default]`, as parameters."""
    definition = find_definition(module, class_name)
    if definition is None or not isinstance(definition.node, ast.ClassDef):
        return []
    parameters = []
    for base_name in list_base_names(definition.node):
        parameters += list_option_parameters(definition.module, base_name)
    fields = (ast.unparse(node) for node in definition.node.body if isinstance(node, ast.AnnAssign))
    parameters += (re.sub(r"Annotated\[(.*), (.*)\]", r"\1 = \2", field) for field in fields)
    return list(dict.fromkeys(parameters))


def format_parameters(module: Module, function: ast.FunctionDef) -> list[str]:
    """Return each parameter but `self` and `cls` as `name: type = default`, and any `*` marker."""

    def format_parameter(parameter: ast.arg, default: ast.expr | None, prefix: str = "") -> str:
        if parameter.annotation is None:
            sys.exit(f"{function.name} has no type for {parameter.arg}")
        text = f"{prefix}{parameter.arg}: {ast.unparse(parameter.annotation)}"
        return text if default is None else f"{text} = {ast.unparse(default)}"

    arguments = function.args
    defaults = [*[None] * (len(arguments.args) - len(arguments.defaults)), *arguments.defaults]
    parameters = [
        format_parameter(parameter, default)
        for parameter, default in zip(arguments.args, defaults, strict=True)
        if parameter.arg not in ("self", "cls")
    ]
    if arguments.vararg:
        parameters.append(format_parameter(arguments.vararg, None, "*"))
    elif arguments.kwonlyargs:
        parameters.append("*")
    parameters += map(format_parameter, arguments.kwonlyargs, arguments.kw_defaults)
    decorators = " ".join(map(ast.unparse, function.decorator_list))
    if match := re.search(r"expand_signature\((\w+)\)", decorators):
        parameters += list_option_parameters(module, match[1])
    elif arguments.kwarg:
        parameters.append(format_parameter(arguments.kwarg, None, "**"))
    return parameters


def format_signature(module: Module, name: str, function: ast.FunctionDef, docstring: str) -> str:
    """Return the signature as a code block, after checking it against the docstring's `Args:`."""
    parameters = format_parameters(module, function)
    entries = split_entries(split_sections(docstring)[1].get("Args", ""))
    documented_names = {entry_name for names, _ in entries for entry_name in names}
    declared_names = {parameter.partition(":")[0] for parameter in parameters} - {"*"}
    if mismatched_names := documented_names ^ declared_names:
        sys.exit(f"the signature and the Args of {name} differ in {sorted(mismatched_names)}")
    suffix = ""
    if function.returns and function.name != "__init__":
        suffix = f" -> {ast.unparse(function.returns)}"
    signature = f"{name}({', '.join(parameters)}){suffix}"
    if len(signature) > MAX_SIGNATURE_WIDTH:
        lines = "".join(f"    {parameter},\n" for parameter in parameters)
        signature = f"{name}(\n{lines}){suffix}"
    # The tests run every block that is marked `python`, and a signature is not a program.
    return f"```text\n{signature}\n```"


def format_link(heading: str) -> str:
    anchor = re.sub(r"[^\w-]", "", heading.lower())
    return f"[`{heading}`](#{anchor})"


def format_function(module: Module, name: str, function: ast.FunctionDef) -> Iterator[str]:
    docstring = require_docstring(function, name)
    yield format_signature(module, name, function, docstring)
    yield from format_docstring(docstring)


def create_dataclass_constructor(node: ast.ClassDef) -> ast.FunctionDef:
    """Return the `__init__` that the dataclass decorator generates for `node`."""
    parameters = [ast.unparse(field) for field in node.body if isinstance(field, ast.AnnAssign)]
    if "kw_only=True" in "".join(map(ast.unparse, node.decorator_list)):
        parameters.insert(0, "*")
    (constructor,) = ast.parse(f"def __init__(self, {', '.join(parameters)}): ...").body
    assert isinstance(constructor, ast.FunctionDef)
    return constructor


def format_class(
    module: Module, node: ast.ClassDef, heading_by_method: dict[ast.FunctionDef, str]
) -> Iterator[str]:
    """Format a class. A method that is already in `heading_by_method` is linked, not repeated."""
    docstring = require_docstring(node, node.name)
    methods: dict[str, Method] = {}
    for inherited in iterate_methods(module, node):
        methods.setdefault(inherited.node.name, inherited)
    # Only a class that users construct has an `Args:` section.
    if "Args" in split_sections(docstring)[1]:
        constructor_module, constructor = methods.get("__init__") or Method(
            module, create_dataclass_constructor(node)
        )
        yield format_signature(constructor_module, node.name, constructor, docstring)
    if node.name.endswith("Error"):
        yield f"Bases: {', '.join(f'`{name}`' for name in list_base_names(node))}."
    yield from format_docstring(docstring)

    properties, links, method_blocks = [], [], []
    for name, (method_module, method) in methods.items():
        is_documented_special = name in DOCUMENTED_SPECIAL_METHODS and ast.get_docstring(method)
        if name.startswith("_") and not is_documented_special:
            continue
        heading = f"{node.name}.{name}"
        if "property" in map(ast.unparse, method.decorator_list) and method.returns:
            description = require_docstring(method, heading)
            properties.append(f"- `{name}: {ast.unparse(method.returns)}`: {description}")
        elif method in heading_by_method:
            links.append(format_link(heading_by_method[method]))
        else:
            heading_by_method[method] = heading
            method_blocks += [f"#### `{heading}`", *format_function(method_module, heading, method)]
    if properties:
        yield from ["**Properties:**", "\n".join(properties)]
    if links:
        yield f"**Shared methods:** {', '.join(links)}"
    yield from method_blocks


def format_type_alias(module: Module, node: ast.AnnAssign) -> Iterator[str]:
    """Format an alias, whose description is the `#:` comment above it."""
    preceding_lines = reversed(module.path.read_text().splitlines()[: node.lineno - 1])
    comment_lines = list(itertools.takewhile(lambda line: line.startswith("#:"), preceding_lines))
    yield f"```text\n{ast.unparse(node).replace(': TypeAlias', '')}\n```"
    yield " ".join(line.removeprefix("#: ") for line in reversed(comment_lines))


def format_module(module: Module, heading_by_method: dict[ast.FunctionDef, str]) -> Iterator[str]:
    definitions = {
        name: definition
        for name in list_exported_names(module)
        if (definition := find_definition(module, name))
    }
    yield f"## `{module.name}`"
    yield require_docstring(module.tree, module.name)
    yield ", ".join(map(format_link, definitions))
    for name, (defining_module, node) in definitions.items():
        yield f"### `{name}`"
        if isinstance(node, ast.ClassDef):
            yield from format_class(defining_module, node, heading_by_method)
        elif isinstance(node, ast.FunctionDef):
            yield from format_function(defining_module, name, node)
        else:
            yield from format_type_alias(defining_module, node)


def main() -> None:
    blocks = [INTRODUCTION, "\n".join(f"- {format_link(name)}" for name in DOCUMENTED_MODULES)]
    heading_by_method: dict[ast.FunctionDef, str] = {}
    for name in DOCUMENTED_MODULES:
        blocks += format_module(parse_module(name), heading_by_method)
    print("\n\n".join(blocks))


if __name__ == "__main__":
    main()
