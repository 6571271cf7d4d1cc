"""Print the CPU time that compiling a file takes with each level of the C++ interface."""

from __future__ import annotations

import resource
import shutil
import subprocess
from pathlib import Path

REPOSITORY_ROOT = Path(__file__).resolve().parents[1]
TRIAL_COUNT = 3
SOURCES = {
    "`gf::Function`: a sample and an epoch": """
        #include <graphfeed/tensor.hpp>
        size_t count_rows(gf::Tensor src, gf::Tensor dst, gf::Tensor seeds, gf::Tensor x) {
          gf::Value graph = gf::Function("graph._CAPI_FromEdges")(src, dst);
          gf::Value batch = gf::Function("sampling._CAPI_Sample")(
              graph, seeds, gf::list({15, 10}), gf::map({{"seed", 7}}));
          size_t count = gf::Tensor(batch["nodes"]).size();
          gf::Value loader = gf::Function("loader._CAPI_CreateNodeLoader")(
              graph, seeds, gf::list({15, 10}), gf::map({{"features", gf::map({{"x", x}})}}));
          gf::Value epoch = gf::Function("loader._CAPI_Start")(loader);
          while (!(batch = gf::Function("loader._CAPI_Next")(epoch)).is_none())
            count += gf::Tensor(batch["features"]["x"]).size();
          return count;
        }""",
    "Typed: the include alone": "#include <graphfeed.hpp>",
    "Typed: a sample and an epoch": """
        #include <graphfeed.hpp>
        size_t count_rows(gf::Tensor src, gf::Tensor dst, gf::Tensor seeds, gf::Tensor x) {
          gf::Graph graph = gf::Graph::from_edges(src, dst);
          size_t count = graph.sample(seeds, {15, 10}, {7}).nodes.size();
          gf::LoaderOptions options;
          options.features["x"] = x;
          for (const auto& batch : gf::NodeLoader(graph, seeds, {15, 10}, options))
            count += batch.features["x"].size();
          return count;
        }""",
}


def measure_cpu_seconds(compiler: list[str], source: str) -> float:
    flags = ["-std=c++17", "-Iinclude", "-Ibindings/cpp", "-xc++", "-c", "-", "-o", "/dev/null"]
    start = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*compiler, *flags], input=source, text=True, cwd=REPOSITORY_ROOT, check=True)
    end = resource.getrusage(resource.RUSAGE_CHILDREN)
    return end.ru_utime + end.ru_stime - start.ru_utime - start.ru_stime


def main() -> None:
    names = filter(shutil.which, ["g++", "clang++"])
    compilers = [[name, level] for name in names for level in ("-O0", "-O2")]
    print("| File |", " | ".join(map(" ".join, compilers)), "|")
    print("| --- " * (len(compilers) + 1) + "|")
    for label, source in SOURCES.items():
        seconds = [
            min(measure_cpu_seconds(compiler, source) for _ in range(TRIAL_COUNT))
            for compiler in compilers
        ]
        print(f"| {label} |", " | ".join(f"{value:.2f} s" for value in seconds), "|")


if __name__ == "__main__":
    main()
