// Runs the ranks of a sharded graph as threads, over an all-to-all in memory.
#include <pthread.h>

#include <algorithm>
#include <graphfeed.hpp>
#include <thread>

#include "support.hpp"

using Ids = std::vector<int64_t>;

constexpr int kWorldSize = 3;
constexpr int64_t kNodeCount = 50, kEdgesPerRank = 200;

// What `MPI_Alltoallv` does among processes.
class MemoryExchange {
 public:
  MemoryExchange() { pthread_barrier_init(&barrier_, nullptr, kWorldSize); }
  ~MemoryExchange() { pthread_barrier_destroy(&barrier_); }

  gf::Value create_transport(int rank) {
    return gf::Function::wrap([this, rank](const auto& args, const GfContext&) -> gf::Value {
      Ids sent = gf::Tensor(args[0]).to_vector<int64_t>();
      auto start = sent.begin();
      for (int peer = 0; peer < kWorldSize; ++peer) {
        auto end = start + args[1][peer].as_int();
        messages_[rank][peer].assign(start, end);
        start = end;
      }
      pthread_barrier_wait(&barrier_);
      int64_t* received = gf::Tensor(args[2]).data<int64_t>();
      for (auto& from_peer : messages_) {
        received = std::copy(from_peer[rank].begin(), from_peer[rank].end(), received);
      }
      pthread_barrier_wait(&barrier_);
      return nullptr;
    });
  }

 private:
  pthread_barrier_t barrier_;
  Ids messages_[kWorldSize][kWorldSize];
};

static gf::Tensor generate_nodes(int64_t first_edge, int64_t edge_count, int64_t stride) {
  Ids nodes;
  for (int64_t edge = first_edge; edge < first_edge + edge_count; ++edge) {
    nodes.push_back(edge * stride / 3 % kNodeCount);
  }
  return gf::Tensor::of(nodes);
}

static void run_rank(int rank, const gf::Graph& whole, MemoryExchange& exchange,
                     MemoryExchange& loader_exchange) {
  gf::ShardOptions sharding;
  sharding.rank = rank;
  sharding.world_size = kWorldSize;
  gf::Graph graph =
      gf::Graph::from_sharded_edges(generate_nodes(rank * kEdgesPerRank, kEdgesPerRank, 7),
                                    generate_nodes(rank * kEdgesPerRank, kEdgesPerRank, 11),
                                    kNodeCount, exchange.create_transport(rank), sharding);
  CHECK(graph.describe_shard().edge_count < kWorldSize * kEdgesPerRank / 2);

  gf::SampleOptions options;
  options.seed = rank;
  gf::Tensor seeds = gf::Tensor::of(Ids{rank, 20, 30});
  gf::Batch batch = graph.sample(seeds, {3, 3}, options);
  gf::Batch expected = whole.sample(seeds, {3, 3}, options);
  CHECK(batch.nodes.to_vector<int64_t>() == expected.nodes.to_vector<int64_t>());
  CHECK(batch.hops[1].indices.to_vector<int64_t>() ==
        expected.hops[1].indices.to_vector<int64_t>());

  gf::Tensor invalid_on_rank_0 = gf::Tensor::of(Ids{rank ? 0 : kNodeCount});
  CHECK_THROWS(graph.sample(invalid_on_rank_0, {3}), (rank ? GF_RUNTIME_ERROR : GF_INDEX_ERROR),
               "50 nodes");

  gf::LoaderOptions loader_options;
  loader_options.batch_size = 2;
  gf::Graph loader_graph = graph.with_transport(loader_exchange.create_transport(rank));
  int64_t target_count = 0;
  for (const auto& loaded : gf::NodeLoader(loader_graph, seeds, {3, 3}, loader_options)) {
    target_count += loaded.input_id.shape()[0];
  }
  CHECK(target_count == 3);
}

int main() {
  gf::Graph whole = gf::Graph::from_edges(generate_nodes(0, kWorldSize * kEdgesPerRank, 7),
                                          generate_nodes(0, kWorldSize * kEdgesPerRank, 11));
  MemoryExchange exchange, loader_exchange;
  std::vector<std::thread> threads;
  for (int rank = 0; rank < kWorldSize; ++rank) {
    threads.emplace_back([&, rank] { run_rank(rank, whole, exchange, loader_exchange); });
  }
  for (std::thread& thread : threads) thread.join();
  puts("test_sharding: passed");
}
