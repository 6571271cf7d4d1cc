// A C++ host that registers a function, and then runs Python, which calls it through the shared
// function table. It takes the arguments of the Python interpreter: python_host call_host.py
#include <Python.h>
#include <dlfcn.h>

#include <graphfeed.hpp>
#include <iostream>

// Returns the number of distinct nodes within each number of hops of the seeds.
static gf::Value count_reachable_nodes(const std::vector<gf::Value>& args,
                                       const GfContext& context) {
  if (args.size() != 3) throw gf::Error(GF_TYPE_ERROR, "expected graph, seeds and hop_count");
  gf::Graph graph(args[0]);
  gf::Tensor seeds(args[1]);
  int64_t hop_count = args[2].as_int();
  if (hop_count < 1)
    throw gf::Error(GF_VALUE_ERROR,
                    "hop_count is " + std::to_string(hop_count) + "; it must be 1 or more");

  std::vector<int64_t> fanouts(hop_count, -1), node_counts;
  gf::Batch batch = graph.sample(seeds, fanouts, {}, context);
  for (const gf::Hop& hop : batch.hops) node_counts.push_back(hop.num_src);
  return gf::Tensor::of(std::move(node_counts));
}

int main(int argc, char** argv) try {
  gf::FunctionOptions options;
  options.signature = "(graph: Graph, seeds: tensor, hop_count: int) -> tensor";
  options.summary = "Returns the number of nodes within each number of hops of `seeds`.";
  gf::register_function("host.CountReachableNodes", count_reachable_nodes, options);

  // Each copy of the library has its own table, so Python must load the copy that is linked here.
  Dl_info library;
  if (!dladdr(reinterpret_cast<void*>(gf_func_get), &library))
    throw std::runtime_error("dladdr cannot find the library that defines gf_func_get");
  setenv("GRAPHFEED_LIBRARY", library.dli_fname, 1);

  char interpreter_path[] = PYTHON_EXECUTABLE;  // Python finds its packages from argv[0].
  argv[0] = interpreter_path;
  return Py_BytesMain(argc, argv);
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
