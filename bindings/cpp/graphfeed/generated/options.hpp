// The option structs. A member that is not assigned takes the library's default.
// Generated from the function table by `make docs`. The names are in tools/cpp_api/names.py.
#pragma once
#include "../containers.hpp"

namespace gf {

class Graph;
class HeteroGraph;
class SampledEdges;
class PendingBatch;
class HeteroPendingBatch;
class Filter;
class FeatureTable;
class QuantizedTable;
class IdMap;
class IdEncoder;
class WriteWatch;
class Event;
class Epoch;
class HeteroEpoch;
class Loader;
class HeteroLoader;
class NodeLoader;
class HeteroNodeLoader;
class LinkLoader;
class HeteroLinkLoader;

using Adjacency = OneOf<TensorPair, Graph, SampledEdges>;
using AdjacencyRef = OneOfRef<TensorPair, Graph, SampledEdges>;
using AnyGraph = OneOf<Graph, HeteroGraph>;
using AnyGraphRef = OneOfRef<Graph, HeteroGraph>;
using EdgeSet = OneOf<Tensor, Filter>;
using EdgeSetRef = OneOfRef<Tensor, Filter>;
using IdList = OneOf<Tensor, TensorPair>;
using IdListRef = OneOfRef<Tensor, TensorPair>;
using OutputRequest = OneOf<bool, Tensor>;
using OutputRequestRef = OneOfRef<bool, Tensor>;
using StoredTable = OneOf<Tensor, QuantizedTable>;
using StoredTableRef = OneOfRef<Tensor, QuantizedTable>;
using Table = OneOf<Tensor, FeatureTable, QuantizedTable>;
using TableRef = OneOfRef<Tensor, FeatureTable, QuantizedTable>;

enum class FloatType { Float16, Bfloat16, Float32, Float64 };
enum class SddmmOperation { Dot, Add, Mul };
enum class SamplingMethod { Neighbor, Labor, Recent };
enum class SubgraphType { Directional, Bidirectional, Induced };
enum class Expand { All, New };
enum class QuantizationFormat { Int8, Float8, Int4 };
enum class Reduce { Sum, Mean, Max, Min };

// GCC reports the destructor of an empty `std::optional` in a temporary struct (GCC bug 80635).
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#endif

// For `aggregate_with_attention`, `aggregate_with_attention_backward`.
struct AttentionOptions {
  std::optional<double> negative_slope = {};
  std::optional<bool> self_loops = {};
  std::optional<double> dropout = {};
  TensorOption seed = {};
  TensorOption nodes = {};
  std::optional<FloatType> dtype = {};
  std::optional<bool> padded = {};
  std::optional<bool> validate = {};
};

// For `aggregate_with_attention_backward`.
struct AttentionGradientRequest {
  OutputRequest x = {};
  OutputRequest source_scores = {};
  OutputRequest destination_scores = {};
};

// For `compute_edge_softmax`, `compute_edge_softmax_backward`.
struct EdgeSoftmaxOptions {
  std::optional<bool> padded = {};
  std::optional<bool> validate = {};
};

// For `compute_edge_softmax_backward`.
struct EdgeSoftmaxGradientRequest {
  OutputRequest edge_scores = {};
};

// For `compute_sddmm`, `compute_sddmm_backward`.
struct SddmmOptions {
  std::optional<SddmmOperation> operation = {};
  std::optional<bool> padded = {};
  std::optional<bool> validate = {};
};

// For `compute_sddmm_backward`.
struct SddmmGradientRequest {
  OutputRequest source_rows = {};
  OutputRequest destination_rows = {};
};

// For `IdEncoder::append_ids`.
struct AppendOptions {
  std::optional<bool> parse_integers = {};
};

// For `open_dataset`.
struct OpenOptions {
  std::optional<bool> verify = {};
};

// For `save_dataset`.
struct SaveOptions {
  ByType<OneOf<IdMap>> id_map = {};
  OptionMap<ByType<Table>> features = {};
  OptionMap<ByType<Table>> edge_features = {};
  ByType<Table> labels = {};
  OptionMap<ByType<Table>> arrays = {};
};

// For `apply_adagrad`.
struct AdagradOptions {
  std::optional<double> lr = {};
  std::optional<double> lr_decay = {};
  std::optional<double> eps = {};
  std::optional<bool> maximize = {};
};

// For `apply_adam`.
struct AdamOptions {
  std::optional<double> lr = {};
  std::optional<double> beta1 = {};
  std::optional<double> beta2 = {};
  std::optional<double> eps = {};
  std::optional<bool> maximize = {};
};

// For `apply_sgd`.
struct SgdOptions {
  std::optional<double> lr = {};
  std::optional<bool> maximize = {};
};

// For `Graph::from_csc`.
struct CscOptions {
  TensorOption edge_ids = {};
  TensorOption weights = {};
  TensorOption times = {};
  TensorOption node_times = {};
  std::optional<bool> copy = {};
  std::optional<bool> numbered = {};
  std::vector<int64_t> inferred_node_types = {};
};

// For `Graph::from_edges`.
struct EdgeListOptions {
  std::optional<int64_t> num_nodes = {};
  TensorOption weights = {};
  TensorOption times = {};
  TensorOption node_times = {};
};

// For `HeteroGraph::from_relations`, `HeteroGraph::from_sharded_relations`.
struct RelationEdges {
  std::vector<std::string> names = {};
  TensorPair edges = {};
  TensorOption weights = {};
  TensorOption times = {};
};

// For `HeteroGraph::from_relations`, `HeteroGraph::from_sharded_relations`.
struct HeteroGraphOptions {
  OptionMap<int64_t> num_nodes = {};
  OptionMap<Tensor> node_times = {};
  std::optional<OptionMap<std::string>> reverse = {};
  std::vector<int64_t> inferred_node_types = {};
};

// For `NodeLoader`, `LinkLoader`.
struct LoaderOptions {
  std::optional<int64_t> batch_size = {};
  std::optional<bool> shuffle = {};
  std::optional<bool> drop_last = {};
  std::optional<int64_t> seed = {};
  std::optional<int64_t> rank = {};
  std::optional<int64_t> world_size = {};
  std::optional<std::string> device = {};
  std::optional<int64_t> prefetch = {};
  OptionMap<ByType<Table>> features = {};
  OptionMap<ByType<Table>> edge_features = {};
  Table labels = {};
  std::optional<bool> edge_list = {};
  std::optional<bool> static_shapes = {};
  std::optional<bool> replace = {};
  std::optional<bool> weighted = {};
  std::optional<SamplingMethod> method = {};
  std::optional<int64_t> window = {};
  std::optional<bool> temporal = {};
  std::optional<bool> disjoint = {};
  std::optional<SubgraphType> subgraph_type = {};
  std::optional<Expand> expand = {};
  TensorOption seed_times = {};
  std::optional<bool> lazy_relations = {};
  ByType<EdgeSet> exclude_edges = {};
};

// For `LinkLoader`.
struct LinkOptions {
  std::optional<int64_t> negatives = {};
  std::optional<bool> strict = {};
  std::optional<bool> exclude = {};
  std::optional<bool> allow_fallback = {};
  std::vector<std::string> other_reverses = {};
  std::vector<std::string> parallel_relations = {};
  TensorOption link_times = {};
  TensorOption negative_weights = {};
};

// For `FeatureTable::describe`, `Loader::describe`.
struct StatisticsOptions {
  std::optional<bool> reset = {};
};

// For `Epoch::peek_batch`, `Epoch::stop_workers`, `Epoch::take_batch`.
struct TimeoutOptions {
  std::optional<int64_t> timeout_ms = {};
};

// For `Loader::start_epoch`.
struct StartOptions {
  std::optional<int64_t> epoch = {};
  std::optional<int64_t> batch = {};
};

// For `Loader::with_tables`.
struct TableOptions {
  OptionMap<ByType<Table>> features = {};
  OptionMap<ByType<Table>> edge_features = {};
  Table labels = {};
};

// For `register_function`.
struct FunctionOptions {
  std::optional<std::string> signature = {};
  std::optional<std::string> summary = {};
};

// For `FeatureTable`.
struct FeatureTableOptions {
  TensorOption rows = {};
  AnyGraph graph = {};
  TensorOption seeds = {};
  std::vector<int64_t> fanouts = {};
  std::optional<std::string> device = {};
  std::optional<int64_t> look_ahead = {};
};

// For `gather`.
struct GatherOptions {
  TensorOption out = {};
  std::optional<std::string> dtype = {};
};

// For `quantize_table`.
struct QuantizeOptions {
  std::optional<int64_t> first_row = {};
};

// For `scatter`.
struct ScatterOptions {
  std::optional<bool> add = {};
};

// For `Graph::find_most_accessed_nodes`.
struct AccessCountOptions {
  TensorOption seeds = {};
  std::vector<int64_t> fanouts = {};
};

// For `Graph::sample`, `Graph::sample_neighbors`.
struct SampleOptions {
  std::optional<int64_t> seed = {};
  std::optional<bool> replace = {};
  std::optional<bool> weighted = {};
  std::optional<SamplingMethod> method = {};
  std::optional<int64_t> window = {};
  std::optional<bool> temporal = {};
  std::optional<bool> disjoint = {};
  std::optional<SubgraphType> subgraph_type = {};
  std::optional<Expand> expand = {};
  ByType<Tensor> seed_times = {};
  std::optional<bool> lazy_relations = {};
  ByType<EdgeSet> exclude_edges = {};
  ByType<TensorPair> exclude_pairs = {};
  std::optional<bool> fetch_indices = {};
};

// For `Graph::sample_most_visited`.
struct MostVisitedOptions {
  std::optional<int64_t> walk_count = {};
  std::optional<int64_t> traversal_count = {};
  std::optional<double> stop_probability = {};
  std::optional<bool> weighted = {};
  std::vector<std::string> metapath = {};
  std::optional<int64_t> seed = {};
  std::optional<bool> temporal = {};
};

// For `Graph::sample_negatives`.
struct NegativeOptions {
  TensorOption dst = {};
  std::optional<std::string> relation = {};
  std::optional<int64_t> seed = {};
  std::optional<bool> strict = {};
  TensorOption seed_times = {};
  TensorOption weights = {};
};

// For `Graph::sample_random_walks`.
struct WalkOptions {
  std::optional<double> p = {};
  std::optional<double> q = {};
  std::optional<double> restart_probability = {};
  std::optional<bool> weighted = {};
  std::vector<std::string> metapath = {};
  std::optional<int64_t> seed = {};
  std::optional<bool> temporal = {};
};

// For `SampledEdges::start_fetch`.
struct FetchOptions {
  std::optional<bool> indices = {};
  std::optional<bool> original_edge_ids = {};
};

// For `Graph::subgraph`.
struct SubgraphOptions {
  ByType<EdgeSet> exclude_edges = {};
  ByType<TensorPair> exclude_pairs = {};
  std::optional<bool> lazy_relations = {};
};

// For `open_sharded_graph`, `report_error_to_ranks`, `Graph::from_sharded_edges`,
// `HeteroGraph::from_sharded_relations`.
struct ShardOptions {
  std::optional<int64_t> rank = {};
  std::optional<int64_t> world_size = {};
  ByType<Tensor> node_ranks = {};
};

// For `Graph::from_sharded_edges`.
struct AttributeOptions {
  TensorOption weights = {};
  TensorOption times = {};
  TensorOption node_times = {};
};

// For `aggregate_with_root`, `aggregate_with_root_backward`.
struct RootOptions {
  std::optional<Reduce> reduce = {};
  TensorOption nodes = {};
  std::optional<bool> relu = {};
  std::optional<bool> ones_column = {};
  std::optional<int64_t> width = {};
  std::optional<FloatType> dtype = {};
  std::optional<bool> padded = {};
  std::optional<bool> validate = {};
};

// For `aggregate_with_root_backward`.
struct RootGradientRequest {
  OutputRequest x = {};
};

// For `spmm`, `spmm_backward`.
struct SpmmOptions {
  TensorOption weights = {};
  std::optional<Reduce> reduce = {};
  TensorOption nodes = {};
  std::optional<bool> padded = {};
  std::optional<bool> validate = {};
};

// For `spmm_backward`.
struct SpmmGradientRequest {
  OutputRequest x = {};
  OutputRequest weights = {};
};

// For `record_stream`.
struct RecordStreamOptions {
  std::optional<bool> wait = {};
};

#pragma GCC diagnostic pop

}  // namespace gf
