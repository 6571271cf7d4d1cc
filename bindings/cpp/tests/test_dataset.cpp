// Opens the datasets that Python wrote, and saves one. It runs in the repository's root.
#include <filesystem>
#include <graphfeed.hpp>

#include "check.h"

static void check_homogeneous_dataset(const gf::Dataset& dataset) {
  gf::SampleOptions options;
  options.temporal = false;
  gf::Batch batch = dataset.graph.sample(gf::Tensor::of(std::vector<int32_t>{3}), {-1}, options);
  CHECK(batch.nodes.to_vector<int32_t>() == (std::vector<int32_t>{3, 2}));
  CHECK(gf::gather(dataset.features["x"], batch.nodes).to_vector<float>()[0] == 9);
  CHECK(gf::gather(dataset.features["quantized"], batch.nodes).to_vector<float>()[0] == 4.5);
  // The integer 7 is the ID "7", and not "007".
  gf::Tensor nodes = dataset.id_map.find_nodes(gf::Tensor::of(std::vector<int64_t>{7, 8}));
  CHECK(nodes.to_vector<int64_t>() == (std::vector<int64_t>{3, -1}));
}

int main() {
  gf::Dataset dataset = gf::open_dataset("tests/datasets/version1/homogeneous");
  check_homogeneous_dataset(dataset);

  gf::HeteroDataset typed = gf::open_hetero_dataset("tests/datasets/version1/heterogeneous");
  gf::Tensor user_ids = gf::Tensor::of(std::vector<int64_t>{int64_t{1} << 43});
  CHECK(typed.id_map["user"].find_nodes(user_ids).to_vector<int64_t>()[0] == 2);

  std::string directory = std::filesystem::temp_directory_path() / "graphfeed-XXXXXX";
  CHECK(mkdtemp(directory.data()));
  gf::SaveOptions options;
  options.id_map = dataset.id_map;
  for (const auto& [name, table] : dataset.features) options.features[name] = table;
  gf::save_dataset(directory, dataset.graph, options);
  check_homogeneous_dataset(gf::open_dataset(directory));
  std::filesystem::remove_all(directory);
  puts("test_dataset: passed");
}
