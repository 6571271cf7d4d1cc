// The classes, results and functions. A result's field that is none is empty, or -1.
// Each function is a template only so that a file compiles just those that it calls.
// Generated from the function table by `make docs`. The names are in tools/cpp_api/names.py.
#pragma once
#include "../mixins.hpp"

namespace gf {

struct AttentionGradients;
struct EdgeSoftmaxGradients;
struct SddmmGradients;
struct EncodedIds;
struct Dataset;
struct HeteroDataset;
struct MemoryStats;
struct Setting;
struct GraphInfo;
struct HeteroGraphInfo;
struct LoaderTimings;
struct LoaderInfo;
struct PaddedEdgeIds;
struct Hop;
struct Batch;
struct LoadedBatch;
struct HeteroBatch;
struct HeteroLoadedBatch;
struct FunctionInfo;
struct FeatureTableInfo;
struct QuantizedTableInfo;
struct FetchedSources;
struct HeteroFetchedSources;
struct MostVisitedNodes;
struct Neighbors;
struct ShardInfo;
struct GroupedRows;
struct RootGradients;
struct SpmmGradients;
struct TensorInfo;

// An immutable graph with one node type, in CSC format.
class Graph : public Handle {
 public:
  using Handle::Handle;

  // Creates a graph from a validated copy of CSC arrays. It borrows a read-only file mapping
  // instead, or any array if `copy` is false.
  template <class = void>
  static Graph from_csc(const Tensor& indptr, const Tensor& indices, const CscOptions& options = {},
      const Context& context = {});

  // Creates a graph in which edge i runs from src[i] to dst[i], and has ID i.
  template <class = void>
  static Graph from_edges(const Tensor& src, const Tensor& dst, const EdgeListOptions& options = {},
      const Context& context = {});

  // Creates a sharded graph from each rank's part of the edges, whose IDs are in rank order.
  // `transport(sent, send_counts, received, receive_counts)` is the host's all-to-all on int64
  // arrays.
  template <class = void>
  static Graph from_sharded_edges(const Tensor& src, const Tensor& dst, int64_t num_nodes,
      const Value& transport, const ShardOptions& sharding = {},
      const AttributeOptions& options = {}, const Context& context = {});

  // Returns a graph's sizes and device, and read-only views of its arrays.
  template <class = void>
  GraphInfo describe(const Context& context = {}) const;

  // Returns the sizes of this rank's part of a sharded graph.
  template <class = void>
  ShardInfo describe_shard(const Context& context = {}) const;

  // Returns the `count` nodes that batches of `seeds` access most often, or those with the highest
  // out-degree.
  template <class = void>
  Tensor find_most_accessed_nodes(int64_t count, const AccessCountOptions& options = {},
      const Context& context = {}) const;

  // Returns the graph in pinned host memory, which a GPU can sample.
  template <class = void>
  Graph pin(const Context& context = {}) const;

  // Computes and caches a row order for `graph` that improves the cache locality of SpMM.
  template <class = void>
  void prepare_spmm(const Context& context = {}) const;

  // Returns the graph with every edge reversed, for sampling out-edges.
  template <class = void>
  Graph reverse(const Context& context = {}) const;

  // Samples one hop for each fanout, and relabels the nodes with local IDs.
  template <class = void>
  Batch sample(const Tensor& seeds, ListRef<int64_t> fanouts, const SampleOptions& options = {},
      const Context& context = {}) const;

  // Returns the `count` nodes that random walks from each seed visit most often, padded with -1.
  template <class = void>
  MostVisitedNodes sample_most_visited(const Tensor& seeds, int64_t count,
      const MostVisitedOptions& options = {}, const Context& context = {}) const;

  // Samples `count` destinations for each source that have no edge to or from it.
  template <class = void>
  Tensor sample_negatives(const Tensor& src, int64_t count, const NegativeOptions& options = {},
      const Context& context = {}) const;

  // Samples one hop, with a row for each seed and global IDs.
  template <class = void>
  Neighbors sample_neighbors(const Tensor& seeds, int64_t fanout, const SampleOptions& options = {},
      const Context& context = {}) const;

  // Returns a walk of `length` out-edges from each seed, padded with -1 after a dead end.
  template <class = void>
  Tensor sample_random_walks(const Tensor& seeds, int64_t length, const WalkOptions& options = {},
      const Context& context = {}) const;

  // Returns the subgraph induced by `nodes`, as a batch of one hop.
  template <class = void>
  Batch subgraph(const Tensor& nodes, const SubgraphOptions& options = {},
      const Context& context = {}) const;

  // Returns the graph on "cpu", "cuda" or "cuda:N".
  template <class = void>
  Graph to(const std::string& device, const Context& context = {}) const;

  // Returns a sharded graph that shares the rows of `graph`, and communicates through `transport`.
  // A loader needs one of its own.
  template <class = void>
  Graph with_transport(const Value& transport, const Context& context = {}) const;
};

// An immutable graph with node types and relations.
class HeteroGraph : public Handle {
 public:
  using Handle::Handle;

  // Creates a heterogeneous graph. `names` are a relation's source type, name and destination type.
  template <class = void>
  static HeteroGraph from_relations(ListRef<RelationEdges> relations,
      const HeteroGraphOptions& options = {}, const Context& context = {});

  // Creates a heterogeneous sharded graph. Every rank lists the same relations, each with its part
  // of the edges.
  template <class = void>
  static HeteroGraph from_sharded_relations(ListRef<RelationEdges> relations,
      const Value& transport, const ShardOptions& sharding = {},
      const HeteroGraphOptions& options = {}, const Context& context = {});

  // Returns a graph's sizes and device, and read-only views of its arrays.
  template <class = void>
  HeteroGraphInfo describe(const Context& context = {}) const;

  // Returns the sizes of this rank's part of a sharded graph.
  template <class = void>
  ShardInfo describe_shard(const Context& context = {}) const;

  // Returns the arguments of `HeteroGraph::from_relations` that recreate `graph`, in host memory.
  template <class = void>
  std::pair<std::vector<RelationEdges>, HeteroGraphOptions> export_relations(
      const Context& context = {}) const;

  // Returns the graph in pinned host memory, which a GPU can sample.
  template <class = void>
  HeteroGraph pin(const Context& context = {}) const;

  // Returns the graph with every edge reversed, for sampling out-edges.
  template <class = void>
  HeteroGraph reverse(const Context& context = {}) const;

  // Samples one hop for each fanout, and relabels the nodes with local IDs.
  template <class = void>
  HeteroBatch sample(const ByType<Tensor>& seeds, const ByType<std::vector<int64_t>>& fanouts,
      const SampleOptions& options = {}, const Context& context = {}) const;

  // Returns the `count` nodes that random walks from each seed visit most often, padded with -1.
  template <class = void>
  MostVisitedNodes sample_most_visited(const ByType<Tensor>& seeds, int64_t count,
      const MostVisitedOptions& options = {}, const Context& context = {}) const;

  // Samples `count` destinations for each source that have no edge to or from it.
  template <class = void>
  Tensor sample_negatives(const Tensor& src, int64_t count, const NegativeOptions& options = {},
      const Context& context = {}) const;

  // Samples one hop, with a row for each seed and global IDs.
  template <class = void>
  ByRelation<Neighbors> sample_neighbors(const ByType<Tensor>& seeds, const ByType<int64_t>& fanout,
      const SampleOptions& options = {}, const Context& context = {}) const;

  // Returns a walk of `length` out-edges from each seed, padded with -1 after a dead end.
  template <class = void>
  Tensor sample_random_walks(const ByType<Tensor>& seeds, int64_t length,
      const WalkOptions& options = {}, const Context& context = {}) const;

  // Returns the subgraph induced by `nodes`, as a batch of one hop.
  template <class = void>
  HeteroBatch subgraph(const ByType<Tensor>& nodes, const SubgraphOptions& options = {},
      const Context& context = {}) const;

  // Returns the graph on "cpu", "cuda" or "cuda:N".
  template <class = void>
  HeteroGraph to(const std::string& device, const Context& context = {}) const;

  // Returns a sharded graph that shares the rows of `graph`, and communicates through `transport`.
  // A loader needs one of its own.
  template <class = void>
  HeteroGraph with_transport(const Value& transport, const Context& context = {}) const;
};

// The edges of one hop, whose columns can be fetched on demand.
class SampledEdges : public Handle {
 public:
  using Handle::Handle;

  // Returns the original IDs of the sampled edges.
  template <class = void>
  Tensor fetch_edge_ids(const Context& context = {}) const;

  // Returns the global IDs of the sampled edges' sources.
  template <class = void>
  Tensor fetch_global_indices(const Context& context = {}) const;

  // Returns the IDs of `edges`, from a hop of a batch with static shapes, padded to `capacity`
  // elements.
  template <class = void>
  PaddedEdgeIds fetch_padded_edge_ids(int64_t capacity, const Context& context = {}) const;

  // Starts fetching the sampled edges' sources or original IDs on a side stream.
  template <class = void>
  Event start_fetch(const FetchOptions& options = {}, const Context& context = {}) const;

  // Returns the sampled edges whose original IDs are not in `filter`. Their sources are global IDs,
  // even for a hop of a batch.
  template <class = void>
  Neighbors without_edges(const Filter& filter, const Context& context = {}) const;
};

// The deferred last hop of a `Batch`. `Batch::fetch_indices` completes it.
class PendingBatch : public Handle {
 public:
  using Handle::Handle;

  // Fetches and relabels the last hop of a batch that was sampled with `fetch_indices` false. With
  // `lazy_relations`, the result has the finished hop as `hop`, in place of `indices` and
  // `num_src`.
  template <class = void>
  FetchedSources finish_sample(const Context& context = {}) const;
};

// The deferred last hop of a `HeteroBatch`.
class HeteroPendingBatch : public Handle {
 public:
  using Handle::Handle;

  // Fetches and relabels the last hop of a batch that was sampled with `fetch_indices` false. With
  // `lazy_relations`, the result has the finished hop as `hop`, in place of `indices` and
  // `num_src`.
  template <class = void>
  HeteroFetchedSources finish_sample(const Context& context = {}) const;
};

// A set of IDs.
class Filter : public Handle {
 public:
  using Handle::Handle;

  // Creates a hash set of `ids`, on their device.
  template <class = void>
  explicit Filter(const Tensor& ids, const Context& context = {});

  // Returns the ascending positions of `test` whose ID is not in the set.
  template <class = void>
  Tensor find_excluded_indices(const Tensor& test, const Context& context = {}) const;

  // Returns the ascending positions of `test` whose ID is in the set.
  template <class = void>
  Tensor find_included_indices(const Tensor& test, const Context& context = {}) const;

  // Returns the set's IDs as int64, in unspecified order, on its device.
  template <class = void>
  Tensor list_ids(const Context& context = {}) const;
};

// A host table with a GPU cache of some of its rows.
class FeatureTable : public Handle {
 public:
  using Handle::Handle;

  // Wraps a host table with a GPU cache of up to `cache_bytes` of its rows.
  template <class = void>
  explicit FeatureTable(TableRef table, int64_t cache_bytes,
      const FeatureTableOptions& options = {}, const Context& context = {});

  // Returns a feature table's layout, device and cache statistics. `reset` zeroes `hits` and
  // `misses`.
  template <class = void>
  FeatureTableInfo describe(const StatisticsOptions& options = {},
      const Context& context = {}) const;
};

// A table of 8-bit or 4-bit rows, which are decoded when read.
class QuantizedTable : public Handle {
 public:
  using Handle::Handle;

  // Wraps encoded rows, which decode to `row_shape`. It copies `data` only if its rows are strided
  // or misaligned.
  template <class = void>
  explicit QuantizedTable(const Tensor& data, QuantizationFormat format, ListRef<int64_t> row_shape,
      const Context& context = {});

  // Returns a quantized table's encoded rows and format, and its decoded layout.
  template <class = void>
  QuantizedTableInfo describe(const Context& context = {}) const;
};

// Converts between nodes and the integer or string IDs of a user's data.
class IdMap : public Handle {
 public:
  using Handle::Handle;

  // Creates a map in which node i has the ID ids[i]. String i is the UTF-8 in
  // bytes[offsets[i]:offsets[i + 1]].
  template <class = void>
  static IdMap from_ids(IdListRef ids, const Context& context = {});

  // Returns the node of each ID, or -1 if no node has it.
  template <class = void>
  Tensor find_nodes(IdListRef ids, const Context& context = {}) const;

  // Returns read-only views of the ID of each node.
  template <class = void>
  IdList list_ids(const Context& context = {}) const;
};

// Converts columns of IDs to dense nodes, and creates their `IdMap`.
class IdEncoder : public Handle {
 public:
  using Handle::Handle;

  // Creates an encoder, which converts columns of IDs to dense nodes.
  template <class = void>
  static IdEncoder create_empty(const Context& context = {});

  // Appends IDs to one of an encoder's columns. With `parse_integers`, strings count as integers if
  // every ID is one, as printed in decimal.
  template <class = void>
  void append_ids(int64_t column, IdListRef ids, const AppendOptions& options = {},
      const Context& context = {}) const;

  // Numbers the distinct IDs in ascending order, and returns the nodes of each column. It ends the
  // encoder's use.
  template <class = void>
  EncodedIds finish_ids(const Context& context = {}) const;
};

// A detector of writes to a table.
class WriteWatch : public Handle {
 public:
  using Handle::Handle;

  // Creates a detector of writes to `table`, for a host that keeps its own cache.
  template <class = void>
  explicit WriteWatch(const Tensor& table, const Context& context = {});

  // Returns a version number that changes whenever a write to the watched table is detected.
  template <class = void>
  int64_t poll_version(const Context& context = {}) const;
};

// The completion of asynchronous work.
class Event : public Handle {
 public:
  using Handle::Handle;

  // Returns whether the event is complete.
  template <class = void>
  bool is_done(const Context& context = {}) const;

  // Blocks the calling thread until the event is complete.
  template <class = void>
  void synchronize(const Context& context = {}) const;

  // Makes the context's stream wait for the event, without blocking the calling thread.
  template <class = void>
  void wait_on_stream(const Context& context = {}) const;
};

// One running epoch of a `Loader`. Destroying its last copy stops its threads.
class Epoch : public Handle {
 public:
  using Handle::Handle;

  // Returns the batch at index `batch` without its rows, and leaves it in the queue; none if it was
  // taken or the epoch has stopped; false on timeout, which is at most 50 ms beyond the next
  // `prefetch` batches.
  template <class = void>
  PollResult<LoadedBatch> peek_batch(int64_t batch, const TimeoutOptions& options = {},
      const Context& context = {}) const;

  // Stops the workers and frees unconsumed batches, as releasing the epoch does. Returns false on
  // timeout.
  template <class = void>
  bool stop_workers(const TimeoutOptions& options = {}, const Context& context = {}) const;

  // Returns the next batch, ready on the context's stream; none after the last batch; false on
  // timeout.
  template <class = void>
  PollResult<LoadedBatch> take_batch(const TimeoutOptions& options = {},
      const Context& context = {}) const;
};

// One running epoch of a `HeteroLoader`.
class HeteroEpoch : public Handle {
 public:
  using Handle::Handle;

  // Returns the batch at index `batch` without its rows, and leaves it in the queue; none if it was
  // taken or the epoch has stopped; false on timeout, which is at most 50 ms beyond the next
  // `prefetch` batches.
  template <class = void>
  PollResult<HeteroLoadedBatch> peek_batch(int64_t batch, const TimeoutOptions& options = {},
      const Context& context = {}) const;

  // Stops the workers and frees unconsumed batches, as releasing the epoch does. Returns false on
  // timeout.
  template <class = void>
  bool stop_workers(const TimeoutOptions& options = {}, const Context& context = {}) const;

  // Returns the next batch, ready on the context's stream; none after the last batch; false on
  // timeout.
  template <class = void>
  PollResult<HeteroLoadedBatch> take_batch(const TimeoutOptions& options = {},
      const Context& context = {}) const;
};

// A range of `LoadedBatch`. Each iteration runs the next epoch.
class Loader : public Handle, public EpochIteration<Loader, Epoch, LoadedBatch> {
 public:
  using Handle::Handle;

  // Returns a loader's batch count, device, warnings and seconds per stage. `reset` zeroes the
  // timings.
  template <class = void>
  LoaderInfo describe(const StatisticsOptions& options = {}, const Context& context = {}) const;

  // Starts prefetching the batches of `epoch`, beginning at index `batch`.
  template <class = void>
  Epoch start_epoch(const StartOptions& options = {}, const Context& context = {}) const;

  // Returns a loader that shares the batches and timings of `loader`, but gathers from `tables`.
  template <class = void>
  Loader with_tables(const TableOptions& tables = {}, const Context& context = {}) const;
};

// A range of `HeteroLoadedBatch`. Each iteration runs the next epoch.
class HeteroLoader : public Handle, public EpochIteration<HeteroLoader, HeteroEpoch,
    HeteroLoadedBatch> {
 public:
  using Handle::Handle;

  // Returns a loader's batch count, device, warnings and seconds per stage. `reset` zeroes the
  // timings.
  template <class = void>
  LoaderInfo describe(const StatisticsOptions& options = {}, const Context& context = {}) const;

  // Starts prefetching the batches of `epoch`, beginning at index `batch`.
  template <class = void>
  HeteroEpoch start_epoch(const StartOptions& options = {}, const Context& context = {}) const;

  // Returns a loader that shares the batches and timings of `loader`, but gathers from `tables`.
  template <class = void>
  HeteroLoader with_tables(const TableOptions& tables = {}, const Context& context = {}) const;
};

// Loads batches around seed nodes.
class NodeLoader : public Loader {
 public:
  using Loader::Loader;

  // Creates a loader that iterates over the seed nodes `seeds`.
  template <class = void>
  explicit NodeLoader(const Graph& graph, const Tensor& seeds, ListRef<int64_t> fanouts,
      const LoaderOptions& options = {}, const Context& context = {});
};

// Loads batches around seed nodes of one type.
class HeteroNodeLoader : public HeteroLoader {
 public:
  using HeteroLoader::HeteroLoader;

  // Creates a loader that iterates over the seed nodes `seeds`.
  template <class = void>
  explicit HeteroNodeLoader(const HeteroGraph& graph, const ByType<Tensor>& seeds,
      const ByType<std::vector<int64_t>>& fanouts, const LoaderOptions& options = {},
      const Context& context = {});
};

// Loads batches around node pairs, with negatives, and without the pairs' own edges.
class LinkLoader : public Loader {
 public:
  using Loader::Loader;

  // Creates a loader that iterates over the links `pairs`, and samples negatives for them.
  template <class = void>
  explicit LinkLoader(const Graph& graph, const TensorPair& pairs, ListRef<int64_t> fanouts,
      const LoaderOptions& options = {}, const LinkOptions& links = {},
      const Context& context = {});
};

// Loads batches around node pairs of one relation.
class HeteroLinkLoader : public HeteroLoader {
 public:
  using HeteroLoader::HeteroLoader;

  // Creates a loader that iterates over the links `pairs`, and samples negatives for them.
  template <class = void>
  explicit HeteroLinkLoader(const HeteroGraph& graph, const ByType<TensorPair>& pairs,
      const ByType<std::vector<int64_t>>& fanouts, const LoaderOptions& options = {},
      const LinkOptions& links = {}, const Context& context = {});
};

// The input gradients of `aggregate_with_attention`.
struct AttentionGradients {
  Tensor x;
  Tensor source_scores;
  Tensor destination_scores;
};

// The input gradient of `compute_edge_softmax`.
struct EdgeSoftmaxGradients {
  Tensor edge_scores;
};

// The input gradients of `compute_sddmm`.
struct SddmmGradients {
  Tensor source_rows;
  Tensor destination_rows;
};

// The result of an `IdEncoder`.
struct EncodedIds {
  IdMap id_map;
  std::vector<Tensor> columns;
};

// A stored graph and its tables, which map their files read-only.
struct Dataset {
  Graph graph;
  IdMap id_map;
  Map<StoredTable> features;
  Map<StoredTable> edge_features;
  StoredTable labels;
  Map<StoredTable> arrays;
  std::string manifest;
};

// `Dataset` for a `HeteroGraph`.
struct HeteroDataset {
  HeteroGraph graph;
  Map<IdMap> id_map;
  Map<Map<StoredTable>> features;
  Map<Map<StoredTable>> edge_features;
  Map<StoredTable> labels;
  Map<Map<StoredTable>> arrays;
  std::string manifest;
};

// Memory use, in bytes.
struct MemoryStats {
  int64_t host_cached = -1;
  int64_t gpu_cached = -1;
  int64_t pinned = -1;
};

// A process-wide setting.
struct Setting {
  std::string key;
  Value value;
  std::string variable;
  std::string summary;
};

// A graph's sizes and device, and read-only views of its arrays.
struct GraphInfo {
  int64_t num_nodes = -1;
  int64_t num_edges = -1;
  std::string device;
  bool is_pinned = false;
  Tensor indptr;
  Tensor indices;
  Tensor edge_ids;
  bool numbered = false;
  Tensor weights;
  Tensor times;
  Tensor node_times;
  std::vector<std::string> relations;
  std::vector<int64_t> inferred_node_types;
};

// `GraphInfo` for a `HeteroGraph`.
struct HeteroGraphInfo {
  Map<int64_t> num_nodes;
  Map<int64_t> num_edges;
  std::string device;
  bool is_pinned = false;
  Tensor indptr;
  Tensor indices;
  Tensor edge_ids;
  bool numbered = false;
  Tensor weights;
  Tensor times;
  Tensor node_times;
  Map<std::vector<std::string>> relations;
  std::vector<int64_t> inferred_node_types;
};

// The seconds that a loader spent in each stage.
struct LoaderTimings {
  int64_t batches = -1;
  double choosing = 0;
  double sampling = 0;
  double gathering = 0;
  double waiting = 0;
};

// A loader's batch count, device, warnings and timings.
struct LoaderInfo {
  int64_t length = -1;
  std::string device;
  std::vector<std::string> warnings;
  LoaderTimings timings;
};

// The edge IDs of a hop with static shapes.
struct PaddedEdgeIds {
  Tensor csc_positions;
  Tensor original_edge_ids;
};

// One hop of a batch, in CSC format with local IDs, which index the batch's `nodes`.
struct Hop : SampledEdges {
  Tensor indptr;
  Tensor indices;
  Tensor csc_positions;
  Tensor original_edge_ids;
  int64_t num_src = -1;
  int64_t num_dst = -1;
  Tensor dst_mask;
  int64_t unpadded_edge_count = -1;
  int64_t global_source_count = -1;
};

// The sampled nodes, with the seeds first, and a hop for each fanout.
struct Batch : DeferredFetch<Batch> {
  Tensor nodes;
  Tensor tree;
  Tensor seed_index;
  std::vector<Hop> hops;
  PendingBatch pending;
};

// A batch from a loader, with its targets and their gathered rows.
struct LoadedBatch : Batch {
  std::vector<int64_t> added_nodes;
  Tensor input_id;
  int64_t padding = -1;
  Tensor src;
  Tensor dst;
  Tensor negatives;
  Tensor labels;
  Map<Tensor> features;
  Map<OneOrList<Tensor>> edge_features;
  Tensor edge_index;
  Tensor edge_ids;
  Tensor buffer;
  Tensor node_mask;
  Tensor seed_mask;
  int64_t target_count = -1;
};

// `Batch` for a `HeteroGraph`.
struct HeteroBatch : DeferredFetch<HeteroBatch> {
  Map<Tensor> nodes;
  Map<Tensor> tree;
  Map<Tensor> seed_index;
  std::vector<ByRelation<Hop>> hops;
  HeteroPendingBatch pending;
};

// `LoadedBatch` for a `HeteroGraph`.
struct HeteroLoadedBatch : HeteroBatch {
  Map<std::vector<int64_t>> added_nodes;
  Tensor input_id;
  int64_t padding = -1;
  Tensor src;
  Tensor dst;
  Tensor negatives;
  Tensor labels;
  Map<Map<Tensor>> features;
  Map<OneOrList<Map<Tensor>>> edge_features;
  ByRelation<Tensor> edge_index;
  ByRelation<Tensor> edge_ids;
  Tensor buffer;
  Map<Tensor> node_mask;
  Tensor seed_mask;
  int64_t target_count = -1;
};

// An entry of the function table.
struct FunctionInfo {
  std::string name;
  std::string signature;
  std::string summary;
};

// A feature table's layout, device and cache statistics.
struct FeatureTableInfo {
  std::vector<int64_t> shape;
  std::string dtype;
  std::string device;
  bool is_pinned = false;
  int64_t cached_rows = -1;
  int64_t hits = -1;
  int64_t misses = -1;
};

// A quantized table's encoded rows, and its decoded layout.
struct QuantizedTableInfo {
  Tensor data;
  std::string format;
  std::vector<int64_t> shape;
  std::string dtype;
  std::string device;
};

// The fields of a batch that sampling deferred.
struct FetchedSources {
  Tensor nodes;
  Tensor tree;
  Tensor indices;
  int64_t num_src = -1;
  Hop hop;
};

// `FetchedSources` for a `HeteroGraph`.
struct HeteroFetchedSources {
  Map<Tensor> nodes;
  Map<Tensor> tree;
  Map<Tensor> indices;
  Map<int64_t> num_src;
  ByRelation<Hop> hop;
};

// The nodes that each seed's random walks visit most often.
struct MostVisitedNodes {
  Tensor nodes;
  Tensor visit_counts;
};

// One hop in CSC format, with a row for each seed and global IDs.
struct Neighbors : SampledEdges {
  Tensor indptr;
  Tensor indices;
  Tensor csc_positions;
  Tensor original_edge_ids;
};

// One rank's part of a sharded graph.
struct ShardInfo {
  int64_t node_count = -1;
  int64_t edge_count = -1;
  int64_t byte_count = -1;
};

struct GroupedRows {
  Tensor grouped;
  Tensor positions;
  std::vector<int64_t> counts;
};

// The input gradient of `aggregate_with_root`.
struct RootGradients {
  Tensor x;
};

// The input gradients of `spmm`.
struct SpmmGradients {
  Tensor x;
  Tensor weights;
};

// A tensor's layout and device.
struct TensorInfo {
  std::vector<int64_t> shape;
  std::string dtype;
  std::string device;
  bool is_pinned = false;
};

// For each destination node, sums its sources' rows of `x`, weighted by the softmax of
// `leaky_relu(source score + destination score)`.
template <class = void>
Tensor aggregate_with_attention(AdjacencyRef edges, TableRef x, const Tensor& source_scores,
    const Tensor& destination_scores, const AttentionOptions& options = {},
    const Context& context = {}, const Tensor& out = {});

// Returns the input gradients of `aggregate_with_attention`, given `grad`, the gradient of its
// output.
template <class = void>
AttentionGradients aggregate_with_attention_backward(AdjacencyRef edges, TableRef x,
    const Tensor& source_scores, const Tensor& destination_scores, const Tensor& grad,
    const AttentionOptions& options = {}, const AttentionGradientRequest& needs_input_grad = {},
    const Context& context = {});

// Returns the softmax of `edge_scores` over the edges into each destination node.
template <class = void>
Tensor compute_edge_softmax(AdjacencyRef edges, const Tensor& edge_scores,
    const EdgeSoftmaxOptions& options = {}, const Context& context = {}, const Tensor& out = {});

// Returns the input gradient of `compute_edge_softmax`, given `grad`, the gradient of its output.
template <class = void>
EdgeSoftmaxGradients compute_edge_softmax_backward(AdjacencyRef edges, const Tensor& edge_scores,
    const Tensor& grad, const EdgeSoftmaxOptions& options = {},
    const EdgeSoftmaxGradientRequest& needs_input_grad = {}, const Context& context = {});

// For each edge, combines its source's row with its destination's row. "dot" reduces the last axis.
template <class = void>
Tensor compute_sddmm(AdjacencyRef edges, const Tensor& source_rows, const Tensor& destination_rows,
    const SddmmOptions& options = {}, const Context& context = {}, const Tensor& out = {});

// Returns the input gradients of `compute_sddmm`, given `grad`, the gradient of its output.
template <class = void>
SddmmGradients compute_sddmm_backward(AdjacencyRef edges, const Tensor& source_rows,
    const Tensor& destination_rows, const Tensor& grad, const SddmmOptions& options = {},
    const SddmmGradientRequest& needs_input_grad = {}, const Context& context = {});

// Maps a dataset, and verifies its graph and ID maps. `verify` also verifies the checksums of its
// tables.
template <class = void>
Dataset open_dataset(const std::string& path, const OpenOptions& options = {},
    const Context& context = {});

// Maps a dataset, and verifies its graph and ID maps. `verify` also verifies the checksums of its
// tables.
template <class = void>
HeteroDataset open_hetero_dataset(const std::string& path, const OpenOptions& options = {},
    const Context& context = {});

// Maps and verifies only the ID maps of a dataset, for a sharded graph.
template <class = void>
ByType<IdMap> open_id_maps(const std::string& path, const Context& context = {});

// Atomically creates or replaces the dataset in the directory `path`.
template <class = void>
void save_dataset(const std::string& path, AnyGraphRef graph, const SaveOptions& options = {},
    const Context& context = {});

// Returns the number of GPUs that this process can use, or 0 without a CUDA driver.
template <class = void>
int64_t count_gpus(const Context& context = {});

// Frees the unused memory that the pools cache.
template <class = void>
void empty_cache(const Context& context = {});

// Returns the bytes cached by the memory pools, and the bytes of caller-owned memory that are
// pinned.
template <class = void>
MemoryStats get_memory_stats(const Context& context = {});

// Blocks until the context's stream on `device` is idle.
template <class = void>
void synchronize_stream(const std::string& device, const Context& context = {});

// As `apply_sgd`, for Adagrad. It also updates `sum`. `step` counts from 1.
template <class = void>
void apply_adagrad(const Tensor& table, const Tensor& index, const Tensor& gradients,
    const Tensor& sum, int64_t step, const AdagradOptions& options = {},
    const Context& context = {});

// As `apply_sgd`, for sparse Adam. It also updates `exp_avg` and `exp_avg_sq`. `step` counts from
// 1.
template <class = void>
void apply_adam(const Tensor& table, const Tensor& index, const Tensor& gradients,
    const Tensor& exp_avg, const Tensor& exp_avg_sq, int64_t step, const AdamOptions& options = {},
    const Context& context = {});

// Sums the `gradients` of each distinct `index`, and applies an SGD step to those rows of the
// float32 `table`.
template <class = void>
void apply_sgd(const Tensor& table, const Tensor& index, const Tensor& gradients,
    const SgdOptions& options = {}, const Context& context = {});

// Returns `spmm.tuned`.
template <class = void>
bool is_libxsmm_enabled(const Context& context = {});

// Sets `spmm.tuned`.
template <class = void>
void use_libxsmm(bool flag, const Context& context = {});

// Divides the default of `threads` by `rank_count`, or by the local rank count that a launcher's
// environment gives.
template <class = void>
void divide_threads(int64_t rank_count, const Context& context = {});

// Returns the value of the setting `key`.
template <class = void>
Value get_config(const std::string& key, const Context& context = {});

// Lists all settings, with their values and environment variables.
template <class = void>
std::vector<Setting> list_config(const Context& context = {});

// Changes a setting for the whole process.
template <class = void>
void set_config(const std::string& key, const Value& value, const Context& context = {});

// Scatters GPU `rows` into a pinned `table` at a 1-D GPU `index`.
template <class = void>
void scatter_pinned_rows(const Tensor& table, const Tensor& index, const Tensor& rows,
    const Context& context = {});

// Gathers the rows of a pinned `table` at a 1-D GPU `index` into GPU memory.
template <class = void>
Tensor gather_pinned_rows(const Tensor& table, const Tensor& index, const Context& context = {});

// Lists all functions in the table, sorted by name.
template <class = void>
std::vector<FunctionInfo> list_functions(const Context& context = {});

// Registers a host's function under a new name. It cannot be unregistered.
template <class = void>
void register_function(const std::string& name, const Value& function,
    const FunctionOptions& options = {}, const Context& context = {});

// Returns `table[index]`, in `out` if given. With `dtype`, 16-bit floats can be converted to
// "float32".
template <class = void>
Tensor gather(TableRef table, const Tensor& index, const GatherOptions& options = {},
    const Context& context = {});

// Reports a write to `table`, so that caches and prefetched batches read it again.
template <class = void>
void notify_write(TableRef table, const Context& context = {});

// Pins a host array in place, and returns a view that keeps it pinned until released.
template <class = void>
Tensor pin(const Tensor& array, const Context& context = {});

// Encodes `table` as "int8", "float8" or "int4", with a scale for each row. Errors number its rows
// from `first_row`.
template <class = void>
QuantizedTable quantize_table(const Tensor& table, QuantizationFormat format,
    const QuantizeOptions& options = {}, const Context& context = {});

// Assigns `table[index] = rows`. For a repeated index the last row is stored, or with `add` all
// rows are added.
template <class = void>
void scatter(TableRef table, const Tensor& index, const Tensor& rows,
    const ScatterOptions& options = {}, const Context& context = {});

// Creates a sharded graph from a stored dataset, of which each rank reads a part.
template <class = void>
Graph open_sharded_graph(const std::string& path, const Value& transport,
    const ShardOptions& sharding = {}, const Context& context = {});

// Creates a sharded graph from a stored dataset, of which each rank reads a part.
template <class = void>
HeteroGraph open_sharded_hetero_graph(const std::string& path, const Value& transport,
    const ShardOptions& sharding = {}, const Context& context = {});

// Returns the rows at the flattened `index` of the concatenation of contiguous host `tables`, such
// as the ranks' responses.
template <class = void>
Tensor gather_concatenated(ListRef<Tensor> tables, const Tensor& index,
    const Context& context = {});

// Sorts an index into a sharded table stably by shard, on the CPU. Shard `i` ends at row
// `end_offsets[i]`, and `grouped[positions]` equals `index`.
template <class = void>
GroupedRows group_rows_by_shard(const Tensor& index, ListRef<int64_t> end_offsets,
    const Context& context = {});

// Takes the place of a collective call that failed before it reached `transport`. The other ranks'
// calls fail with `message`.
template <class = void>
void report_error_to_ranks(const Value& transport, const ShardOptions& sharding,
    const std::string& message, const Context& context = {});

// For each destination node, concatenates the mean or sum of its sources' rows of `x`, its own row,
// an optional 1, and zeros up to `width`.
template <class = void>
Tensor aggregate_with_root(AdjacencyRef edges, TableRef x, const RootOptions& options = {},
    const Context& context = {}, const Tensor& out = {});

// Returns the input gradient of `aggregate_with_root`, given `grad`, the gradient of its output.
template <class = void>
RootGradients aggregate_with_root_backward(AdjacencyRef edges, TableRef x, const Tensor& grad,
    const RootOptions& options = {}, const RootGradientRequest& needs_input_grad = {},
    const Context& context = {});

// Returns the CPU implementation in use: an instruction set, or "plain" for the scalar reference.
template <class = void>
std::string get_spmm_path(const Context& context = {});

// For each destination node, reduces its sources' rows of `x`, or of `x[nodes]`, multiplied by the
// edge weights.
template <class = void>
Tensor spmm(AdjacencyRef edges, TableRef x, const SpmmOptions& options = {},
    const Context& context = {}, const Tensor& out = {});

// Returns the input gradients of `spmm`, given `grad`, the gradient of its output.
template <class = void>
SpmmGradients spmm_backward(AdjacencyRef edges, TableRef x, const Tensor& grad,
    const SpmmOptions& options = {}, const SpmmGradientRequest& needs_input_grad = {},
    const Context& context = {});

// Returns the tensor if its address is aligned to 16 bytes, and otherwise a copy.
template <class = void>
Tensor align_tensor(const Tensor& tensor, const Context& context = {});

// Returns a C-ordered tensor with unspecified contents, on the context's device.
template <class = void>
Tensor allocate(ListRef<int64_t> shape, const std::string& dtype, const Context& context = {});

// Returns a view of the tensor that also keeps `owner` alive. Pinning the view pins all of
// `allocation`, which contains it.
template <class = void>
Tensor borrow_tensor(const Tensor& tensor, const Tensor& allocation, const Value& owner,
    const Context& context = {});

// Returns a writable, C-ordered copy of the tensor, on its device.
template <class = void>
Tensor copy_tensor(const Tensor& tensor, const Context& context = {});

// Returns a tensor's shape, dtype, device and pinning state.
template <class = void>
TensorInfo describe_tensor(const Tensor& tensor, const Context& context = {});

// Marks a result as in use by the context's stream, so that its memory is not reused until the
// stream's queued work is complete. With `wait`, the stream also waits for the result.
template <class = void>
void record_stream(const Tensor& tensor, const RecordStreamOptions& options = {},
    const Context& context = {});

}  // namespace gf
