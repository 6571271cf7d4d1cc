"""Fail on an import cycle in the Rust crate or the Python package, and on an upward import.

The layers are the groups of `mod` declarations in `src/lib.rs`, from the top layer down.
"""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
RUST_ROOT = ROOT / "src"
PYTHON_ROOT = ROOT / "bindings/python/graphfeed"

#: The components of a Rust path, without `crate`.
RustPath = tuple[str, ...]
ImportGraph = dict[Path, set[Path]]

USE_DECLARATION = re.compile(r"\buse\s+([\w:{},\s*]+);")


def read_rust_code(file: Path) -> str:
    """Return the file without its comments, string literals and unit tests."""
    code = re.split(r"#\[cfg\(test\)\]\s*mod tests", file.read_text())[0]
    return re.sub(r'''//.*|'\\?"'|"(?:\\.|[^"\\])*"''', "", code)


def expand_use_tree(tree: str) -> list[RustPath]:
    """Return `a::b` and `a::c` for `a::{b, c}`."""
    tree = re.sub(r"\s+as\s+\w+|\s", "", tree)
    while group := re.search(r"((?:\w+::)*)\{([^{}]*)\}", tree):
        items = ",".join(group[1] + item for item in group[2].split(",") if item)
        tree = tree[: group.start()] + items + tree[group.end() :]
    return [tuple(item.removesuffix("::self").split("::")) for item in tree.split(",") if item]


class RustCrate:
    def __init__(self) -> None:
        self.files: dict[RustPath, Path] = {}
        for file in sorted(RUST_ROOT.rglob("*.rs")):
            components = file.relative_to(RUST_ROOT).with_suffix("").parts
            self.files[components[:-1] if file.stem in ("mod", "lib") else components] = file
        self.code = {module: read_rust_code(file) for module, file in self.files.items()}
        self.imports = {
            module: {
                path[-1]: path
                for tree in USE_DECLARATION.findall(code)
                for path in expand_use_tree(tree)
            }
            for module, code in self.code.items()
        }

    def resolve_path(self, module: RustPath, path: RustPath) -> RustPath | None:
        """Return the module that defines `path` as written in `module`; None outside the crate."""
        if path[:1] == ("crate",):
            return self.resolve_path((), path[1:])
        if not path:
            return module
        if path[0] == "super":
            return self.resolve_path(module[:-1], path[1:])
        if (*module, path[0]) in self.files and path[1:]:
            return self.resolve_path((*module, path[0]), path[1:])
        imported = self.imports[module].get(path[0])
        if imported is None or imported == path[:1]:
            return (*module, path[0]) if (*module, path[0]) in self.files else module
        if imported[0] in ("crate", "super") or (*module, imported[0]) in self.files:
            return self.resolve_path(module, imported + path[1:])
        return None

    def list_dependencies(self, module: RustPath) -> Iterator[Path]:
        """Yield the files whose items the module names. A re-export is followed to its source."""
        code = USE_DECLARATION.sub("", self.code[module])
        names = set(re.findall(r"\w+", code))
        paths = [tuple(path.split("::")) for path in re.findall(r"\w+(?:::\w+)+", code)]
        for path in paths + [(name,) for name in self.imports[module] if name in names]:
            target = self.resolve_path(module, path)
            # A module's name alone is no dependency: the paths through it are.
            if target is not None and target != module and target[-1:] != path[-1:]:
                yield self.files[target]


def build_python_graph() -> ImportGraph:
    graph: ImportGraph = {}
    for file in sorted(PYTHON_ROOT.rglob("*.py")):
        graph[file] = set()
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.level:
                base = file.parents[node.level - 1].joinpath(*(node.module or "").split("."))
                for alias in node.names:
                    candidates = base / f"{alias.name}.py", base.with_suffix(".py")
                    existing = (path for path in candidates if path.exists())
                    graph[file].add(next(existing, base / "__init__.py"))
    return graph


def find_reachable_files(graph: ImportGraph, start: Path) -> set[Path]:
    reached: set[Path] = set()
    stack = [start]
    while stack:
        new_files = graph[stack.pop()] - reached
        reached |= new_files
        stack += new_files
    return reached


def list_cyclic_imports(graph: ImportGraph) -> Iterator[tuple[Path, Path]]:
    reachable = {file: find_reachable_files(graph, file) for file in graph}
    for file, targets in graph.items():
        yield from ((file, target) for target in sorted(targets) if file in reachable[target])


def list_upward_imports(graph: ImportGraph) -> Iterator[tuple[Path, Path]]:
    groups = read_rust_code(RUST_ROOT / "lib.rs").split("\n\n")
    depths = {
        name: depth
        for depth, group in enumerate(groups)
        for name in re.findall(r"mod (\w+);", group)
    }

    def get_depth(file: Path) -> int:
        return depths.get(file.relative_to(RUST_ROOT).parts[0], -1)

    for file, targets in graph.items():
        yield from (
            (file, other) for other in sorted(targets) if get_depth(other) < get_depth(file)
        )


def main() -> int:
    crate = RustCrate()
    rust_graph = {file: set(crate.list_dependencies(path)) for path, file in crate.files.items()}
    upward = list(list_upward_imports(rust_graph))
    # Otherwise one upward import would put most of the crate in a cycle.
    for file, target in upward:
        rust_graph[file].remove(target)
    cyclic = list(list_cyclic_imports(rust_graph | build_python_graph()))
    for problem, imports in [("is in a higher layer", upward), ("imports it in turn", cyclic)]:
        for file, target in imports:
            print(f"{file.relative_to(ROOT)} imports {target.relative_to(ROOT)}, which {problem}")
    return 1 if upward or cyclic else 0


if __name__ == "__main__":
    sys.exit(main())
