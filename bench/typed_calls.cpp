// Times calls on a graph of 30 nodes through the typed C++ interface, and through the C ABI with
// arguments on the stack. Both release their result, and only the typed call unpacks it.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <graphfeed.hpp>

constexpr int CALLS_PER_TRIAL = 20, TRIAL_COUNT = 1001;

template <class Call>
static double measure_nanoseconds(Call call) {
  auto start_time = std::chrono::steady_clock::now();
  for (int i = 0; i < CALLS_PER_TRIAL; ++i) call();
  std::chrono::duration<double, std::nano> elapsed = std::chrono::steady_clock::now() - start_time;
  return elapsed.count() / CALLS_PER_TRIAL;
}

static double find_median(std::vector<double> values) {
  std::sort(values.begin(), values.end());
  return values[values.size() / 2];
}

// The two forms alternate, so that a drift in the machine's speed affects both.
template <class TypedCall>
static void compare_calls(const char* label, const char* entry_name,
                          std::initializer_list<GfValue> args, TypedCall typed_call) {
  const GfFunction* function;
  gf::check(gf_func_get(entry_name, &function));
  auto c_call = [&] {
    GfValue result;
    gf::check(gf_func_call(function, nullptr, args.begin(), args.size(), &result));
    gf_value_release(&result);
  };
  std::vector<double> c_times, differences;
  for (int trial = 0; trial < TRIAL_COUNT; ++trial) {
    c_times.push_back(measure_nanoseconds(c_call));
    differences.push_back(measure_nanoseconds(typed_call) - c_times.back());
  }
  double c_time = find_median(c_times), difference = find_median(differences);
  std::printf("| %s | %.0f ns | %+.0f ns | %+.1f%% |\n", label, c_time, difference,
              100 * difference / c_time);
}

int main() {
  std::vector<int32_t> src, dst;
  for (int32_t i = 0; i < 150; ++i) {
    src.push_back(i * i % 29);
    dst.push_back(i % 30);
  }
  gf::Graph graph = gf::Graph::from_edges(gf::Tensor::of(src), gf::Tensor::of(dst));
  gf::Tensor seeds = gf::Tensor::of(std::vector<int32_t>{0, 7, 14, 21});
  gf::Tensor x = gf::Tensor::of(std::vector<float>(30 * 16, 1), {30, 16});
  gf::Filter filter(seeds);

  GfValue raw_graph = static_cast<const gf::Value&>(graph).raw();
  GfValue fanouts[] = {gf_int(5), gf_int(5)};
  GfEntry seed_entry = {"seed", gf_int(7)};
  GfValue raw_options = gf_map(&seed_entry, 1);
  gf::SampleOptions options;
  options.seed = 7;

  std::setvbuf(stdout, nullptr, _IOLBF, 0);
  std::puts("| Call | C | Typed C++ adds | |\n| --- | --- | --- | --- |");
  compare_calls("`sample`, two hops", "sampling._CAPI_Sample",
                {raw_graph, seeds.raw(), gf_list(fanouts, 2), raw_options},
                [&] { graph.sample(seeds, {5, 5}, options); });
  compare_calls("`sample`, one hop", "sampling._CAPI_Sample",
                {raw_graph, seeds.raw(), gf_list(fanouts, 1), raw_options},
                [&] { graph.sample(seeds, {5}, options); });
  compare_calls("`sample_neighbors`", "sampling._CAPI_SampleNeighbors",
                {raw_graph, seeds.raw(), gf_int(5), raw_options},
                [&] { graph.sample_neighbors(seeds, 5, options); });
  compare_calls("`subgraph`", "sampling._CAPI_Subgraph", {raw_graph, seeds.raw()},
                [&] { graph.subgraph(seeds); });
  compare_calls("`spmm`, width 16", "spmm._CAPI_Spmm", {raw_graph, x.raw()},
                [&] { gf::spmm(graph, x); });
  compare_calls("`gather`, 4 rows", "rows._CAPI_Gather", {x.raw(), seeds.raw()},
                [&] { gf::gather(x, seeds); });
  compare_calls("`find_included_indices`", "utils.filter._CAPI_DGLFilterFindIncludedIndices",
                {static_cast<const gf::Value&>(filter).raw(), seeds.raw()},
                [&] { filter.find_included_indices(seeds); });
}
