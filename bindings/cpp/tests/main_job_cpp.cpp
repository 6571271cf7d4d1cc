// Writes a link-prediction batch to stdout. The argument is "cpu" or "cuda".
#include <graphfeed.hpp>

#include "check.h"
#include "main_job_inputs.h"

template <class T>
static void write_tensor(const gf::Tensor& tensor) {
  std::vector<T> items = tensor.to_vector<T>();
  CHECK(fwrite(items.data(), sizeof(T), items.size(), stdout) == items.size());
}

int main(int argc, char** argv) {
  CHECK(argc == 2);
  std::string device = argv[1];
  std::vector<int32_t> src(EDGE_COUNT), dst(EDGE_COUNT), pairs;
  std::vector<float> features(NODE_COUNT * FEATURE_WIDTH);
  generate_inputs(src.data(), dst.data(), features.data());
  for (int i = 0; i < PAIR_COUNT; ++i) pairs.insert(pairs.end(), {src[i], dst[i]});

  gf::Graph graph = gf::Graph::from_edges(gf::Tensor::of(src), gf::Tensor::of(dst)).to(device);
  gf::Tensor table = gf::Tensor::of(std::move(features), {NODE_COUNT, FEATURE_WIDTH});
  if (device != "cpu") table = gf::pin(table);

  gf::SampleOptions options;
  options.seed = RANDOM_SEED;
  options.exclude_pairs = {gf::Tensor::borrow(src.data(), {PAIR_COUNT}),
                           gf::Tensor::borrow(dst.data(), {PAIR_COUNT})};
  gf::Batch batch = graph.sample(gf::Tensor::of(pairs, {PAIR_COUNT, 2}), {15, 10, 5}, options);

  write_tensor<int32_t>(batch.nodes);
  write_tensor<int32_t>(batch.seed_index);
  for (const gf::Hop& hop : batch.hops) {
    write_tensor<int32_t>(hop.indptr);
    write_tensor<int32_t>(hop.indices);
    write_tensor<int32_t>(hop.fetch_edge_ids());
  }
  write_tensor<float>(gf::gather(table, batch.nodes));
}
