"""The typed C++ interface covers the function table, and rejects mistakes at compile time."""

import re
import shutil
import subprocess
import sys

import graphfeed as gf
import pytest
from support.placement import IS_EMULATED
from support.processes import REPOSITORY_ROOT

sys.path.append(str(REPOSITORY_ROOT / "tools"))
from cpp_api import names
from cpp_api.headers import render_headers
from cpp_api.interface import build_interface

HEADER_DIRECTORY = REPOSITORY_ROOT / "bindings/cpp/graphfeed"
ENTRIES = {name: entry for name, entry in gf.describe_functions().items() if "._CAPI_" in name}
#: The prefixes of the entries that test a binding, or that only the Python package calls.
INTERNAL_PREFIXES = (
    "registry._CAPI_Echo",
    "registry._CAPI_Ignore",
    "loader.coo.",
    "sampling._CAPI_CountGlobalSources",
    "tensor._CAPI_DescribeMapping",
    "tensor._CAPI_IsReadOnlyMapping",
)


def list_unwrapped_items(entries):
    """Return the entries, options and result keys that the committed headers do not wrap."""
    source = "".join(path.read_text() for path in HEADER_DIRECTORY.rglob("*.hpp"))
    packed_keys = {
        struct_name: set(re.findall(r'write_entry\("(\w+)"', body))
        for struct_name, body in re.findall(r"const (\w+)& options\) {(.*?)\n}", source, re.S)
    }
    missing_items = []
    for name, entry in entries.items():
        wrapper = next((text for text in source.split("\n}\n") if f'"{name}"' in text), "")
        if not wrapper:
            missing_items.append(name)
        struct_names = re.findall(r"\w+", wrapper)
        option_keys = set().union(*(packed_keys.get(struct, set()) for struct in struct_names))
        parameters, _, result = entry["signature"].partition(" -> ")
        for record in re.findall(r"{(.*?)}", parameters):
            keys = re.findall(r"(\w+): ", record)
            missing_items += [f"{name}: {key}" for key in keys if key not in option_keys]
        result_keys = re.findall(r"[{,] ?(\w+)", re.sub(r"\[[^{}\[\]]*\]", "", result))
        missing_items += [f"{name} -> {k}" for k in result_keys if f'_field("{k}"' not in source]
    return missing_items


def test_every_entry_option_and_result_key_has_a_wrapper():
    entries = {name: ENTRIES[name] for name in ENTRIES if not name.startswith(INTERNAL_PREFIXES)}
    assert list_unwrapped_items(entries) == [], "run `make docs`"


def test_coverage_check_reports_a_new_entry_option_and_result_key():
    entries = {
        "rows._CAPI_New": {"signature": "() -> none"},
        "rows._CAPI_Scatter": {"signature": "(options?: {add: bool, seed: int}) -> {new_key}"},
    }
    assert list_unwrapped_items(entries) == [
        "rows._CAPI_New",
        "rows._CAPI_Scatter: seed",
        "rows._CAPI_Scatter -> new_key",
    ]


def test_every_parameter_and_result_has_a_cpp_type():
    assert build_interface(ENTRIES).untyped_items == [], "add them to tools/cpp_api/names.py"


def test_names_refer_to_existing_entries():
    assert {*names.ENTRIES, *names.OMITTED_ENTRIES} <= set(ENTRIES)


def test_generator_wraps_an_entry_without_names():
    signature = '(graph: Graph, options?: {mode: "a" | "b_c"}) -> {walks: tensor | map, extra}'
    interface = build_interface(
        {**ENTRIES, "new._CAPI_CountWalks": {"signature": signature, "summary": ""}}
    )
    source = "".join(render_headers(interface).values())
    assert "HeteroCountWalksResult count_walks(const CountWalksOptions& options = {}," in source
    assert "struct HeteroCountWalksResult {\n  Map<Tensor> walks;\n  Value extra;" in source
    assert "{ A, BC };" in source
    assert "CountWalksResult.extra" in interface.untyped_items


def check_syntax(compiler, source, *flags):
    """Compile `source` after graphfeed.hpp, and return the diagnostics."""
    command = [compiler, "-std=c++17", "-fsyntax-only", *flags, "-Iinclude", "-xc++", "-"]
    command += ["-include", "bindings/cpp/graphfeed.hpp"]
    return subprocess.run(
        command, input=source, cwd=REPOSITORY_ROOT, capture_output=True, text=True
    ).stderr


@pytest.mark.heavy
@pytest.mark.skipif(IS_EMULATED, reason="it does not depend on the driver")
@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_every_function_compiles_without_warnings(compiler):
    """The functions are templates, so only a call compiles one."""
    if not shutil.which(compiler):
        pytest.skip(f"no {compiler}")
    interface = build_interface(ENTRIES)
    functions = [("", function) for function in interface.functions]
    functions += [(name, f) for name, owner in interface.handles.items() for f in owner.functions]
    lines = ["using namespace gf;"]
    for index, (owner, function) in enumerate(functions):
        qualifier = {"method": f"{owner}().", "static": f"{owner}::"}.get(function.kind, "")
        parameters = ", ".join(f"{item.cpp_type} {item.name}" for item in function.parameters)
        arguments = ", ".join(item.name for item in function.parameters)
        call = f"{qualifier}{function.name}({arguments})"
        lines.append(f"void call_{index}({parameters}) {{ (void){call}; }}")
    assert check_syntax(compiler, "\n".join(lines), "-Wall", "-Wextra", "-Wpedantic") == ""


@pytest.mark.heavy
@pytest.mark.skipif(IS_EMULATED, reason="it does not depend on the driver")
def test_compiler_rejects_wrong_names_and_types():
    statements = [
        "graph.sample(seeds, {15, 10}).nodes.size();",  # The only valid statement.
        "graph.sample(graph, {15, 10});",
        "graph.sample(seeds, {1.5});",
        "graph.sample(seeds, {15}).node;",
        "gf::SampleOptions().sead = 7;",
        'gf::SampleOptions().method = "labor";',
        "gf::SampleOptions().exclude_edges = graph;",
        "gf::gather(graph, seeds);",
        "gf::NodeLoader(gf::HeteroGraph(), seeds, {15});",
    ]
    functions = [
        f"void run_{index}(gf::Graph graph, gf::Tensor seeds) {{ {statement} }}"
        for index, statement in enumerate(statements)
    ]
    diagnostics = check_syntax("c++", "\n".join(functions))
    error_lines = set(map(int, re.findall(r"<stdin>:(\d+):\d+: error", diagnostics)))
    assert error_lines == set(range(2, len(statements) + 1)), diagnostics
