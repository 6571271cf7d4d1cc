"""Runs the code blocks of README.md and docs/*.md."""

import importlib.util
import re
import subprocess

import graphfeed as gf
import pytest
from support.placement import IS_EMULATED
from support.processes import REPOSITORY_ROOT, run_python

PAGES = ["README.md", *(f"docs/{page.name}" for page in sorted(REPOSITORY_ROOT.glob("docs/*.md")))]

#: Defines the variables that the code fragments in the docs use without a definition.
PYTHON_PRELUDE = """
import graphfeed as gf, numpy as np
g = graph = gf.Graph.from_edges(*np.random.default_rng(0).integers(0, 50, (2, 400)))
indptr, indices, seeds, weights, reduce = graph.indptr, graph.indices, [1, 2], np.ones(400), "sum"
src, dst, num_nodes = np.arange(49), np.arange(1, 50), 50
x = grad = table = np.ones((50, 4))
previous_batch = batch = graph.sample(seeds, [2])
hop, train_on = batch.hops[0], repr
"""
C_TEMPLATE = """
#include <stdio.h>
#include <graphfeed.h>
int main(void) {
  int ids[] = {0, 3, 1};
  int64_t shape = 3;
  GfArray array = {ids, {GF_CPU, 0}, 1, {GF_SIGNED, 32, 1}, &shape, NULL, 0};
  GfValue seeds, graph;
  const GfFunction* from_edges;
  if (gf_tensor_wrap(&array, 0, NULL, NULL, &seeds)) return 1;
  if (gf_func_get("graph._CAPI_FromEdges", &from_edges)) return 1;
  if (gf_func_call(from_edges, NULL, (GfValue[]){seeds, seeds}, 2, &graph)) return 1;
}
"""


def extract_code_blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", (REPOSITORY_ROOT / page).read_text(), re.M | re.S
    )


@pytest.mark.heavy
@pytest.mark.parametrize("page", [page for page in PAGES if extract_code_blocks(page, "python")])
def test_docs_python_examples_run(page, tmp_path):
    source = "\n".join(extract_code_blocks(page, "python"))
    if "read_graph(" in source:
        pytest.importorskip("duckdb")
    for package in re.findall(r"^(?:import|from) (torch\w*|dgl)", source, re.M):
        if IS_EMULATED or not importlib.util.find_spec(package):
            pytest.skip(f"no {package}")
    source = source if "import graphfeed" in source else PYTHON_PRELUDE + source
    process = run_python(f"import os; os.chdir({str(tmp_path)!r})\n{source}")
    assert process.returncode == 0, process.stderr


def run_native_program(compiler, source_path, program, fragments):
    """Run `program` with each fragment in a scope at the end of `main`, and return its output."""
    scopes = "".join(f"{{\n{fragment}}}\n" for fragment in fragments)
    source_path.write_text(program.removesuffix("}\n") + scopes + "}\n")
    executable = source_path.with_suffix("")
    flags = [
        "-Iinclude",
        "-Ibindings/cpp",
        gf._native.LIBRARY_PATH,
        f"-Wl,-rpath,{REPOSITORY_ROOT / 'build'}",
    ]
    command = [*compiler, source_path, *flags, "-o", executable]
    subprocess.run(command, cwd=REPOSITORY_ROOT, check=True)
    return subprocess.check_output([executable], cwd=source_path.parent, text=True)


@pytest.mark.heavy
def test_docs_c_example_runs(tmp_path):
    (fragment,) = extract_code_blocks("docs/c-abi.md", "c")
    assert run_native_program(["cc"], tmp_path / "example.c", C_TEMPLATE, [fragment]) == ""


@pytest.mark.heavy
def test_docs_cpp_examples_run(tmp_path):
    program, *fragments = extract_code_blocks("docs/cpp.md", "cpp")
    fragments += extract_code_blocks("docs/frameworks.md", "cpp")
    output = run_native_program(["c++", "-std=c++17"], tmp_path / "example.cpp", program, fragments)
    assert [output] == extract_code_blocks("docs/cpp.md", "text")
