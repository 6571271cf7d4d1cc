// Runs an epoch of a node loader. Usage: loader [EDGES [cpu|cuda]]
// EDGES is a text file with a source and a destination on each line. Without it, a graph is
// generated.
#include <fstream>
#include <graphfeed.hpp>
#include <iostream>
#include <numeric>
#include <sstream>

struct EdgeList {
  std::vector<int64_t> src, dst;
};

static EdgeList generate_edges() {
  EdgeList edges;
  for (int64_t i = 0; i < 200'000; ++i) {
    edges.src.push_back(i * i % 19'997);
    edges.dst.push_back(i % 20'000);
  }
  return edges;
}

static EdgeList read_edges(const std::string& path) {
  std::ifstream file(path);
  if (!file) throw std::runtime_error("cannot open " + path);
  EdgeList edges;
  std::string line, trailing_text;
  for (int64_t line_number = 1, src, dst; std::getline(file, line); ++line_number) {
    std::istringstream fields(line);
    if ((fields >> std::ws).eof() || fields.peek() == '#') continue;
    if (!(fields >> src >> dst) || fields >> trailing_text) {
      throw std::runtime_error("line " + std::to_string(line_number) +
                               " is not two integers in ASCII, separated by whitespace");
    }
    edges.src.push_back(src);
    edges.dst.push_back(dst);
  }
  if (edges.src.empty()) throw std::runtime_error(path + " has no edges");
  return edges;
}

int main(int argc, char** argv) try {
  EdgeList edges = argc > 1 ? read_edges(argv[1]) : generate_edges();
  gf::Graph graph = gf::Graph::from_edges(gf::Tensor::of(edges.src), gf::Tensor::of(edges.dst))
                        .to(argc > 2 ? argv[2] : "cpu");
  int64_t node_count = graph.describe().num_nodes;
  int64_t feature_width = 64;
  std::vector<int64_t> seeds(node_count);
  std::iota(seeds.begin(), seeds.end(), 0);

  gf::LoaderOptions options;
  options.batch_size = 512;
  options.features["x"] = gf::Tensor::of(std::vector<float>(node_count * feature_width, 1),
                                         {node_count, feature_width});
  gf::NodeLoader loader(graph, gf::Tensor::of(seeds), {10, 10}, options);

  size_t batch_count = loader.size(), batch_number = 0;
  int64_t row_count = 0;
  for (const gf::LoadedBatch& batch : loader) {
    row_count += batch.features["x"].shape()[0];  // a model would run here
    ++batch_number;
    std::string progress_bar(30 * batch_number / batch_count, '#');
    std::cerr << "\r[" << progress_bar << std::string(30 - progress_bar.size(), ' ') << "] "
              << batch_number << '/' << batch_count;
  }
  std::cerr << '\n';
  std::cout << "Gathered " << row_count << " rows in " << batch_count << " batches\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
