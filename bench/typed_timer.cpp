// Registers bench.TimeTyped, which times the typed C++ form of a call to the function table. It
// converts the arguments to C++ types beforehand.
#include <chrono>
#include <graphfeed.hpp>
#include <tuple>

using Call = std::function<void()>;
using gf::Graph;
using gf::HeteroGraph;
using gf::Tensor;
using Fanouts = std::vector<int64_t>;
using Hop = gf::SampledEdges;
using TypedSeeds = gf::ByType<Tensor>;

// Each read_value converts an untyped value to the type of its second parameter.
static void read_value(const gf::Value& value, bool& out) { out = value.as_bool(); }
static void read_value(const gf::Value& value, int64_t& out) { out = value.as_int(); }
static void read_value(const gf::Value& value, double& out) { out = value.as_float(); }
static void read_value(const gf::Value& value, std::string& out) { out = value.as_string(); }
static void read_value(const gf::Value& value, gf::Tensor& out) { out = gf::Tensor(value); }
static void read_value(const gf::Value& value, gf::TensorPair& out) {
  out = {gf::Tensor(value[0]), gf::Tensor(value[1])};
}
static void read_value(const gf::Value& value, gf::AnyGraph& out) { out = gf::Graph(value); }
static void read_value(const gf::Value& value, gf::EdgeSet& out) { out = gf::Tensor(value); }
static void read_value(const gf::Value& value, gf::Table& out) {
  out = value.raw().tag == GF_OBJECT ? gf::Table(gf::QuantizedTable(value))
                                     : gf::Table(gf::Tensor(value));
}
static void read_value(const gf::Value& value, gf::IdList& out) {
  if (value.raw().tag != GF_LIST) {
    out = gf::Tensor(value);
  } else {
    out = gf::TensorPair{gf::Tensor(value[0]), gf::Tensor(value[1])};
  }
}

// `names` are in the order of the enum's values.
template <class Enum>
static Enum find_enum(const gf::Value& value, const std::vector<std::string>& names) {
  for (size_t index = 0; index < names.size(); ++index) {
    if (names[index] == value.as_string()) return static_cast<Enum>(index);
  }
  throw gf::Error(GF_VALUE_ERROR, "no enum value is named " + value.as_string());
}

#define DEFINE_ENUM_READER(Enum, ...)                         \
  static void read_value(const gf::Value& value, Enum& out) { \
    out = find_enum<Enum>(value, {__VA_ARGS__});              \
  }
DEFINE_ENUM_READER(gf::SamplingMethod, "neighbor", "labor", "recent")
DEFINE_ENUM_READER(gf::SubgraphType, "directional", "bidirectional", "induced")
DEFINE_ENUM_READER(gf::Reduce, "sum", "mean", "max", "min")
DEFINE_ENUM_READER(gf::SddmmOperation, "dot", "add", "mul")
DEFINE_ENUM_READER(gf::QuantizationFormat, "int8", "float8", "int4")

static void read_value(const gf::Value& value, gf::RelationEdges& out);

template <class T>
static void read_value(const gf::Value& value, std::optional<T>& out) {
  read_value(value, out.emplace());
}

template <class T>
static void read_value(const gf::Value& value, std::vector<T>& out) {
  for (size_t index = 0; index < value.length(); ++index)
    read_value(value[index], out.emplace_back());
}

// A map by type has the single key "a".
template <class T>
static void read_value(const gf::Value& value, gf::ByType<T>& out) {
  if (value.raw().tag == GF_MAP) return read_value(value["a"], out["a"]);
  T single;
  read_value(value, single);
  out = single;
}

// A map of tables has the single key "x".
template <class T>
static void read_value(const gf::Value& value, gf::OptionMap<T>& out) {
  read_value(value["x"], out["x"]);
}

// Reads the entries of `map` into `fields`, whose comma-separated names are `names`.
template <class... Fields>
static void read_fields(const gf::Value& map, const std::string& names, Fields&... fields) {
  size_t start = 0, read_count = 0;
  auto read_field = [&](auto& field) {
    start = names.find('.', start) + 1;
    std::string name = names.substr(start, names.find(',', start) - start);
    for (size_t index = 0; index < map.length(); ++index) {
      if (name != map.raw().as.entries[index].key) continue;
      read_value(map[name], field);
      ++read_count;
    }
  };
  (read_field(fields), ...);
  if (read_count != map.length())
    throw gf::Error(GF_VALUE_ERROR, "an option is not among " + names);
}

#define DEFINE_OPTION_READER(Options, ...)                       \
  static void read_value(const gf::Value& value, Options& out) { \
    read_fields(value, #__VA_ARGS__, __VA_ARGS__);               \
  }
DEFINE_OPTION_READER(gf::RelationEdges, out.names, out.edges)
DEFINE_OPTION_READER(gf::EdgeListOptions, out.weights, out.times)
DEFINE_OPTION_READER(gf::SampleOptions, out.replace, out.weighted, out.method, out.seed_times,
                     out.window, out.temporal, out.disjoint, out.subgraph_type, out.lazy_relations,
                     out.exclude_edges, out.exclude_pairs)
DEFINE_OPTION_READER(gf::NegativeOptions, out.weights)
DEFINE_OPTION_READER(gf::WalkOptions, out.p, out.q, out.restart_probability, out.weighted,
                     out.metapath, out.temporal)
DEFINE_OPTION_READER(gf::MostVisitedOptions, out.walk_count, out.traversal_count,
                     out.stop_probability)
DEFINE_OPTION_READER(gf::LinkOptions, out.negatives)
DEFINE_OPTION_READER(gf::SpmmOptions, out.weights, out.reduce, out.nodes)
DEFINE_OPTION_READER(gf::RootOptions, out.relu)
DEFINE_OPTION_READER(gf::SddmmOptions, out.operation)
DEFINE_OPTION_READER(gf::AttentionOptions, out.self_loops, out.dropout, out.seed)
DEFINE_OPTION_READER(gf::GatherOptions, out.dtype)
DEFINE_OPTION_READER(gf::ScatterOptions, out.add)
DEFINE_OPTION_READER(gf::FeatureTableOptions, out.graph)
DEFINE_OPTION_READER(gf::SaveOptions, out.features)
DEFINE_OPTION_READER(gf::OpenOptions, out.verify)

// Reads one argument after another.
class ArgumentReader {
 public:
  explicit ArgumentReader(gf::Value args) : args_(std::move(args)) {}

  template <class T>
  T read_next() {
    gf::Value value = args_[next_index_++];
    if constexpr (std::is_base_of_v<gf::Handle, T> && !std::is_same_v<T, gf::Tensor>) {
      return T(value);
    } else if constexpr (std::is_same_v<T, gf::Value>) {
      return value;
    } else {
      T converted{};
      read_value(value, converted);
      return converted;
    }
  }

 private:
  gf::Value args_;
  size_t next_index_ = 0;
};

// Returns a call of `function` on `args`, which are converted to the types of its parameters.
template <class... Parameters>
static Call bind_arguments(const gf::Value& args, std::function<void(Parameters...)> function) {
  ArgumentReader reader(args);
  std::tuple<std::decay_t<Parameters>...> converted{
      reader.read_next<std::decay_t<Parameters>>()...};
  return [=] { std::apply(function, converted); };
}

template <class Loader>
static void run_epoch(Loader loader, const gf::Context& context) {
  for (const auto& batch : loader.iterate_batches(context)) static_cast<void>(batch);
}

// If the entry's name ends with `suffix`, returns a call of `expression` on `parameters`.
#define BIND(suffix, parameters, expression) \
  if (has_suffix(name, suffix))              \
  return bind_arguments(args, std::function([=] parameters { expression; }))

static bool has_suffix(const std::string& name, const std::string& suffix) {
  return name.size() >= suffix.size() && name.substr(name.size() - suffix.size()) == suffix;
}

static Call bind_typed_graph_call(const std::string& name, const gf::Value& args,
                                  const gf::Context& context) {
  BIND("_Sample",
       (const HeteroGraph& graph, const TypedSeeds& seeds, const gf::ByType<Fanouts>& fanouts,
        const gf::SampleOptions& options),
       graph.sample(seeds, fanouts, options, context));
  BIND("_SampleRandomWalks",
       (const HeteroGraph& graph, const TypedSeeds& seeds, int64_t length,
        const gf::WalkOptions& options),
       graph.sample_random_walks(seeds, length, options, context));
  BIND(".RunEpoch", (const gf::HeteroLoader& loader), run_epoch(loader, context));
  return nullptr;
}

static Call bind_graph_call(const std::string& name, const gf::Value& args,
                            const gf::Context& context) {
  static const gf::HeteroGraphOptions schema;
  BIND("_FromEdges", (const Tensor& src, const Tensor& dst, const gf::EdgeListOptions& options),
       Graph::from_edges(src, dst, options, context));
  BIND("_FromCsc", (const Tensor& indptr, const Tensor& indices),
       Graph::from_csc(indptr, indices, {}, context));
  BIND("_FromRelations", (const std::vector<gf::RelationEdges>& relations),
       HeteroGraph::from_relations(relations, schema, context));
  BIND("_Reverse", (const Graph& graph), graph.reverse(context));
  BIND("graph._CAPI_To", (const Graph& graph, const std::string& device),
       graph.to(device, context));
  BIND("_Sample",
       (const Graph& graph, const Tensor& seeds, const Fanouts& fanouts,
        const gf::SampleOptions& options),
       graph.sample(seeds, fanouts, options, context));
  BIND("_SampleNeighbors", (const Graph& graph, const Tensor& seeds, int64_t fanout),
       graph.sample_neighbors(seeds, fanout, {}, context));
  BIND("_WithoutEdges", (const Hop& hop, const gf::Filter& filter),
       hop.without_edges(filter, context));
  BIND("_Subgraph", (const Graph& graph, const Tensor& nodes), graph.subgraph(nodes, {}, context));
  BIND("_SampleNegatives",
       (const Graph& graph, const Tensor& src, int64_t count, const gf::NegativeOptions& options),
       graph.sample_negatives(src, count, options, context));
  BIND("_SampleRandomWalks",
       (const Graph& graph, const Tensor& seeds, int64_t length, const gf::WalkOptions& options),
       graph.sample_random_walks(seeds, length, options, context));
  BIND("_SampleMostVisited",
       (const Graph& graph, const Tensor& seeds, int64_t count,
        const gf::MostVisitedOptions& options),
       graph.sample_most_visited(seeds, count, options, context));
  BIND("_CreateNodeLoader", (const Graph& graph, const Tensor& seeds, const Fanouts& fanouts),
       gf::NodeLoader(graph, seeds, fanouts, {}, context));
  BIND("_CreateLinkLoader",
       (const Graph& graph, const gf::TensorPair& pairs, const Fanouts& fanouts, const gf::Value&,
        const gf::LinkOptions& links),
       gf::LinkLoader(graph, pairs, fanouts, {}, links, context));
  BIND(".RunEpoch", (const gf::Loader& loader), run_epoch(loader, context));
  return nullptr;
}

// A graph passes as a `Hop` too, because the library checks the class of a handle.
static Call bind_aggregation_call(const std::string& name, const gf::Value& args,
                                  const gf::Context& context) {
  BIND("_Spmm", (const Hop& hop, const gf::Table& x, const gf::SpmmOptions& options),
       gf::spmm(hop, x, options, context));
  BIND("_SpmmBackward",
       (const Hop& hop, const gf::Table& x, const Tensor& grad, const gf::SpmmOptions& options),
       gf::spmm_backward(hop, x, grad, options, {}, context));
  BIND("_AggregateWithRoot", (const Hop& hop, const gf::Table& x, const gf::RootOptions& options),
       gf::aggregate_with_root(hop, x, options, context));
  BIND("_AggregateWithRootBackward",
       (const Hop& hop, const gf::Table& x, const Tensor& grad, const gf::RootOptions& options),
       gf::aggregate_with_root_backward(hop, x, grad, options, {}, context));
  BIND("_Sddmm",
       (const Hop& hop, const Tensor& keys, const Tensor& queries, const gf::SddmmOptions& options),
       gf::compute_sddmm(hop, keys, queries, options, context));
  BIND("_SddmmBackward",
       (const Hop& hop, const Tensor& keys, const Tensor& queries, const Tensor& grad,
        const gf::SddmmOptions& options),
       gf::compute_sddmm_backward(hop, keys, queries, grad, options, {}, context));
  BIND("_EdgeSoftmax", (const Hop& hop, const Tensor& scores),
       gf::compute_edge_softmax(hop, scores, {}, context));
  BIND("_EdgeSoftmaxBackward", (const Hop& hop, const Tensor& scores, const Tensor& grad),
       gf::compute_edge_softmax_backward(hop, scores, grad, {}, {}, context));
  BIND("_Aggregate",
       (const Hop& hop, const gf::Table& x, const Tensor& src_scores, const Tensor& dst_scores,
        const gf::AttentionOptions& options),
       gf::aggregate_with_attention(hop, x, src_scores, dst_scores, options, context));
  BIND("_AggregateBackward",
       (const Hop& hop, const gf::Table& x, const Tensor& src_scores, const Tensor& dst_scores,
        const Tensor& grad, const gf::AttentionOptions& options),
       gf::aggregate_with_attention_backward(hop, x, src_scores, dst_scores, grad, options, {},
                                             context));
  return nullptr;
}

static Call bind_array_call(const std::string& name, const gf::Value& args,
                            const gf::Context& context) {
  BIND("_Gather", (const gf::Table& table, const Tensor& index, const gf::GatherOptions& options),
       gf::gather(table, index, options, context));
  BIND("_Scatter",
       (const gf::Table& table, const Tensor& index, const Tensor& rows,
        const gf::ScatterOptions& options),
       gf::scatter(table, index, rows, options, context));
  BIND("_QuantizeTable", (const Tensor& table, gf::QuantizationFormat format),
       gf::quantize_table(table, format, {}, context));
  BIND("_ApplySgd", (const Tensor& table, const Tensor& index, const Tensor& grad),
       gf::apply_sgd(table, index, grad, {}, context));
  BIND("_ApplyAdagrad",
       (const Tensor& table, const Tensor& index, const Tensor& grad, const Tensor& sum,
        int64_t step),
       gf::apply_adagrad(table, index, grad, sum, step, {}, context));
  BIND("_ApplyAdam",
       (const Tensor& table, const Tensor& index, const Tensor& grad, const Tensor& exp_avg,
        const Tensor& exp_avg_sq, int64_t step),
       gf::apply_adam(table, index, grad, exp_avg, exp_avg_sq, step, {}, context));
  BIND("tensor._CAPI_To", (const Tensor& tensor, const std::string& device),
       tensor.to(device, context));
  BIND("_Pin", (const Tensor& array), gf::pin(array, context));
  BIND("_CreateFeatureTable",
       (const gf::Table& table, int64_t cache_bytes, const gf::FeatureTableOptions& options),
       gf::FeatureTable(table, cache_bytes, options, context));
  BIND("_DGLFilterCreateFromSet", (const Tensor& ids), static_cast<void>(gf::Filter(ids, context)));
  BIND("_DGLFilterFindExcludedIndices", (const gf::Filter& filter, const Tensor& ids),
       filter.find_excluded_indices(ids, context));
  BIND("_CreateIdMap", (const gf::IdList& ids), gf::IdMap::from_ids(ids, context));
  BIND("_FindNodes", (const gf::IdMap& id_map, const gf::IdList& ids),
       id_map.find_nodes(ids, context));
  BIND("_Save", (const std::string& path, const Graph& graph, const gf::SaveOptions& options),
       gf::save_dataset(path, graph, options, context));
  BIND("_Open", (const std::string& path, const gf::OpenOptions& options),
       gf::open_dataset(path, options, context));
  return nullptr;
}

static Call bind_call(const std::string& name, const gf::Value& args, const gf::Context& context) {
  // The second argument of a heterogeneous call is a map of seeds, or true for bench.RunEpoch.
  uint32_t tag = args.length() > 1 ? args[1].raw().tag : uint32_t{GF_NONE};
  bool is_typed = tag == GF_MAP || (tag == GF_BOOL && args[1].as_bool());
  auto bind_first = is_typed ? bind_typed_graph_call : bind_graph_call;
  for (auto bind : {bind_first, bind_aggregation_call, bind_array_call}) {
    if (Call call = bind(name, args, context)) return call;
  }
  throw gf::Error(GF_VALUE_ERROR, "bench.TimeTyped has no typed form of " + name);
}

// bench.TimeTyped(function_name, args, call_count, device) returns the seconds of each call.
static gf::Value time_calls(const std::vector<gf::Value>& args, const GfContext& context) {
  Call call = bind_call(args.at(0).as_string(), args.at(1), context);
  std::string device = args.at(3).as_string();
  std::vector<double> seconds(args.at(2).as_int());
  for (double& call_seconds : seconds) {
    auto start_time = std::chrono::steady_clock::now();
    call();
    if (device != "cpu") gf::synchronize_stream(device, context);
    call_seconds =
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start_time).count();
  }
  return seconds;
}

extern "C" int register_typed_timer() try {
  gf::register_function("bench.TimeTyped", time_calls);
  return 0;
} catch (const gf::Error&) {
  return 1;
}
