// The definitions of the functions of classes.hpp.
// Generated from the function table by `make docs`. The names are in tools/cpp_api/names.py.
#pragma once
#include "classes.hpp"

namespace gf {

namespace detail {

inline GfValue pack(Arena&, FloatType choice) {
  switch (choice) {
    case FloatType::Float16: return gf_string("float16");
    case FloatType::Bfloat16: return gf_string("bfloat16");
    case FloatType::Float32: return gf_string("float32");
    case FloatType::Float64: return gf_string("float64");
  }
  return gf_int(static_cast<int64_t>(choice));
}

inline GfValue pack(Arena&, SddmmOperation choice) {
  switch (choice) {
    case SddmmOperation::Dot: return gf_string("dot");
    case SddmmOperation::Add: return gf_string("add");
    case SddmmOperation::Mul: return gf_string("mul");
  }
  return gf_int(static_cast<int64_t>(choice));
}

inline GfValue pack(Arena&, SamplingMethod choice) {
  switch (choice) {
    case SamplingMethod::Neighbor: return gf_string("neighbor");
    case SamplingMethod::Labor: return gf_string("labor");
    case SamplingMethod::Recent: return gf_string("recent");
  }
  return gf_int(static_cast<int64_t>(choice));
}

inline GfValue pack(Arena&, SubgraphType choice) {
  switch (choice) {
    case SubgraphType::Directional: return gf_string("directional");
    case SubgraphType::Bidirectional: return gf_string("bidirectional");
    case SubgraphType::Induced: return gf_string("induced");
  }
  return gf_int(static_cast<int64_t>(choice));
}

inline GfValue pack(Arena&, Expand choice) {
  switch (choice) {
    case Expand::All: return gf_string("all");
    case Expand::New: return gf_string("new");
  }
  return gf_int(static_cast<int64_t>(choice));
}

inline GfValue pack(Arena&, QuantizationFormat choice) {
  switch (choice) {
    case QuantizationFormat::Int8: return gf_string("int8");
    case QuantizationFormat::Float8: return gf_string("float8");
    case QuantizationFormat::Int4: return gf_string("int4");
  }
  return gf_int(static_cast<int64_t>(choice));
}

inline GfValue pack(Arena&, Reduce choice) {
  switch (choice) {
    case Reduce::Sum: return gf_string("sum");
    case Reduce::Mean: return gf_string("mean");
    case Reduce::Max: return gf_string("max");
    case Reduce::Min: return gf_string("min");
  }
  return gf_int(static_cast<int64_t>(choice));
}

template <class = void>
GfValue pack(Arena& arena, const AttentionOptions& options) {
  MapWriter writer(arena, 8);
  writer.write_entry("negative_slope", is_set(options.negative_slope), options.negative_slope);
  writer.write_entry("self_loops", is_set(options.self_loops), options.self_loops);
  writer.write_entry("dropout", is_set(options.dropout), options.dropout);
  writer.write_entry("seed", is_set(options.seed), options.seed);
  writer.write_entry("nodes", is_set(options.nodes), options.nodes);
  writer.write_entry("dtype", is_set(options.dtype), options.dtype);
  writer.write_entry("padded", is_set(options.padded), options.padded);
  writer.write_entry("validate", is_set(options.validate), options.validate);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const AttentionGradientRequest& options) {
  MapWriter writer(arena, 3);
  writer.write_entry("x", is_set(options.x), options.x);
  writer.write_entry("source_scores", is_set(options.source_scores), options.source_scores);
  writer.write_entry("destination_scores", is_set(options.destination_scores),
      options.destination_scores);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const EdgeSoftmaxOptions& options) {
  MapWriter writer(arena, 2);
  writer.write_entry("padded", is_set(options.padded), options.padded);
  writer.write_entry("validate", is_set(options.validate), options.validate);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const EdgeSoftmaxGradientRequest& options) {
  MapWriter writer(arena, 1);
  writer.write_entry("edge_scores", is_set(options.edge_scores), options.edge_scores);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const SddmmOptions& options) {
  MapWriter writer(arena, 3);
  writer.write_entry("operation", is_set(options.operation), options.operation);
  writer.write_entry("padded", is_set(options.padded), options.padded);
  writer.write_entry("validate", is_set(options.validate), options.validate);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const SddmmGradientRequest& options) {
  MapWriter writer(arena, 2);
  writer.write_entry("source_rows", is_set(options.source_rows), options.source_rows);
  writer.write_entry("destination_rows", is_set(options.destination_rows),
      options.destination_rows);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const AppendOptions& options) {
  MapWriter writer(arena, 1);
  writer.write_entry("parse_integers", is_set(options.parse_integers), options.parse_integers);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const OpenOptions& options) {
  MapWriter writer(arena, 1);
  writer.write_entry("verify", is_set(options.verify), options.verify);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const SaveOptions& options) {
  MapWriter writer(arena, 5);
  writer.write_entry("id_map", is_set(options.id_map), options.id_map);
  writer.write_entry("features", is_set(options.features), options.features);
  writer.write_entry("edge_features", is_set(options.edge_features), options.edge_features);
  writer.write_entry("labels", is_set(options.labels), options.labels);
  writer.write_entry("arrays", is_set(options.arrays), options.arrays);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const AdagradOptions& options) {
  MapWriter writer(arena, 4);
  writer.write_entry("lr", is_set(options.lr), options.lr);
  writer.write_entry("lr_decay", is_set(options.lr_decay), options.lr_decay);
  writer.write_entry("eps", is_set(options.eps), options.eps);
  writer.write_entry("maximize", is_set(options.maximize), options.maximize);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const AdamOptions& options) {
  MapWriter writer(arena, 5);
  writer.write_entry("lr", is_set(options.lr), options.lr);
  writer.write_entry("beta1", is_set(options.beta1), options.beta1);
  writer.write_entry("beta2", is_set(options.beta2), options.beta2);
  writer.write_entry("eps", is_set(options.eps), options.eps);
  writer.write_entry("maximize", is_set(options.maximize), options.maximize);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const SgdOptions& options) {
  MapWriter writer(arena, 2);
  writer.write_entry("lr", is_set(options.lr), options.lr);
  writer.write_entry("maximize", is_set(options.maximize), options.maximize);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const CscOptions& options) {
  MapWriter writer(arena, 7);
  writer.write_entry("edge_ids", is_set(options.edge_ids), options.edge_ids);
  writer.write_entry("weights", is_set(options.weights), options.weights);
  writer.write_entry("times", is_set(options.times), options.times);
  writer.write_entry("node_times", is_set(options.node_times), options.node_times);
  writer.write_entry("copy", is_set(options.copy), options.copy);
  writer.write_entry("numbered", is_set(options.numbered), options.numbered);
  writer.write_entry("inferred_node_types", is_set(options.inferred_node_types),
      options.inferred_node_types);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const EdgeListOptions& options) {
  MapWriter writer(arena, 4);
  writer.write_entry("num_nodes", is_set(options.num_nodes), options.num_nodes);
  writer.write_entry("weights", is_set(options.weights), options.weights);
  writer.write_entry("times", is_set(options.times), options.times);
  writer.write_entry("node_times", is_set(options.node_times), options.node_times);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const RelationEdges& options) {
  MapWriter writer(arena, 4);
  writer.write_entry("names", is_set(options.names), options.names);
  writer.write_entry("edges", is_set(options.edges), options.edges);
  writer.write_entry("weights", is_set(options.weights), options.weights);
  writer.write_entry("times", is_set(options.times), options.times);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const HeteroGraphOptions& options) {
  MapWriter writer(arena, 4);
  writer.write_entry("num_nodes", is_set(options.num_nodes), options.num_nodes);
  writer.write_entry("node_times", is_set(options.node_times), options.node_times);
  writer.write_entry("reverse", is_set(options.reverse), options.reverse);
  writer.write_entry("inferred_node_types", is_set(options.inferred_node_types),
      options.inferred_node_types);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const LoaderOptions& options) {
  MapWriter writer(arena, 24);
  writer.write_entry("batch_size", is_set(options.batch_size), options.batch_size);
  writer.write_entry("shuffle", is_set(options.shuffle), options.shuffle);
  writer.write_entry("drop_last", is_set(options.drop_last), options.drop_last);
  writer.write_entry("seed", is_set(options.seed), options.seed);
  writer.write_entry("rank", is_set(options.rank), options.rank);
  writer.write_entry("world_size", is_set(options.world_size), options.world_size);
  writer.write_entry("device", is_set(options.device), options.device);
  writer.write_entry("prefetch", is_set(options.prefetch), options.prefetch);
  writer.write_entry("features", is_set(options.features), options.features);
  writer.write_entry("edge_features", is_set(options.edge_features), options.edge_features);
  writer.write_entry("labels", is_set(options.labels), options.labels);
  writer.write_entry("edge_list", is_set(options.edge_list), options.edge_list);
  writer.write_entry("static_shapes", is_set(options.static_shapes), options.static_shapes);
  writer.write_entry("replace", is_set(options.replace), options.replace);
  writer.write_entry("weighted", is_set(options.weighted), options.weighted);
  writer.write_entry("method", is_set(options.method), options.method);
  writer.write_entry("window", is_set(options.window), options.window);
  writer.write_entry("temporal", is_set(options.temporal), options.temporal);
  writer.write_entry("disjoint", is_set(options.disjoint), options.disjoint);
  writer.write_entry("subgraph_type", is_set(options.subgraph_type), options.subgraph_type);
  writer.write_entry("expand", is_set(options.expand), options.expand);
  writer.write_entry("seed_times", is_set(options.seed_times), options.seed_times);
  writer.write_entry("lazy_relations", is_set(options.lazy_relations), options.lazy_relations);
  writer.write_entry("exclude_edges", is_set(options.exclude_edges), options.exclude_edges);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const LinkOptions& options) {
  MapWriter writer(arena, 8);
  writer.write_entry("negatives", is_set(options.negatives), options.negatives);
  writer.write_entry("strict", is_set(options.strict), options.strict);
  writer.write_entry("exclude", is_set(options.exclude), options.exclude);
  writer.write_entry("allow_fallback", is_set(options.allow_fallback), options.allow_fallback);
  writer.write_entry("other_reverses", is_set(options.other_reverses), options.other_reverses);
  writer.write_entry("parallel_relations", is_set(options.parallel_relations),
      options.parallel_relations);
  writer.write_entry("link_times", is_set(options.link_times), options.link_times);
  writer.write_entry("negative_weights", is_set(options.negative_weights),
      options.negative_weights);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const StatisticsOptions& options) {
  MapWriter writer(arena, 1);
  writer.write_entry("reset", is_set(options.reset), options.reset);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const TimeoutOptions& options) {
  MapWriter writer(arena, 1);
  writer.write_entry("timeout_ms", is_set(options.timeout_ms), options.timeout_ms);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const StartOptions& options) {
  MapWriter writer(arena, 2);
  writer.write_entry("epoch", is_set(options.epoch), options.epoch);
  writer.write_entry("batch", is_set(options.batch), options.batch);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const TableOptions& options) {
  MapWriter writer(arena, 3);
  writer.write_entry("features", is_set(options.features), options.features);
  writer.write_entry("edge_features", is_set(options.edge_features), options.edge_features);
  writer.write_entry("labels", is_set(options.labels), options.labels);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const FunctionOptions& options) {
  MapWriter writer(arena, 2);
  writer.write_entry("signature", is_set(options.signature), options.signature);
  writer.write_entry("summary", is_set(options.summary), options.summary);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const FeatureTableOptions& options) {
  MapWriter writer(arena, 6);
  writer.write_entry("rows", is_set(options.rows), options.rows);
  writer.write_entry("graph", is_set(options.graph), options.graph);
  writer.write_entry("seeds", is_set(options.seeds), options.seeds);
  writer.write_entry("fanouts", is_set(options.fanouts), options.fanouts);
  writer.write_entry("device", is_set(options.device), options.device);
  writer.write_entry("look_ahead", is_set(options.look_ahead), options.look_ahead);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const GatherOptions& options) {
  MapWriter writer(arena, 2);
  writer.write_entry("out", is_set(options.out), options.out);
  writer.write_entry("dtype", is_set(options.dtype), options.dtype);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const QuantizeOptions& options) {
  MapWriter writer(arena, 1);
  writer.write_entry("first_row", is_set(options.first_row), options.first_row);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const ScatterOptions& options) {
  MapWriter writer(arena, 1);
  writer.write_entry("add", is_set(options.add), options.add);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const AccessCountOptions& options) {
  MapWriter writer(arena, 2);
  writer.write_entry("seeds", is_set(options.seeds), options.seeds);
  writer.write_entry("fanouts", is_set(options.fanouts), options.fanouts);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const SampleOptions& options) {
  MapWriter writer(arena, 14);
  writer.write_entry("seed", is_set(options.seed), options.seed);
  writer.write_entry("replace", is_set(options.replace), options.replace);
  writer.write_entry("weighted", is_set(options.weighted), options.weighted);
  writer.write_entry("method", is_set(options.method), options.method);
  writer.write_entry("window", is_set(options.window), options.window);
  writer.write_entry("temporal", is_set(options.temporal), options.temporal);
  writer.write_entry("disjoint", is_set(options.disjoint), options.disjoint);
  writer.write_entry("subgraph_type", is_set(options.subgraph_type), options.subgraph_type);
  writer.write_entry("expand", is_set(options.expand), options.expand);
  writer.write_entry("seed_times", is_set(options.seed_times), options.seed_times);
  writer.write_entry("lazy_relations", is_set(options.lazy_relations), options.lazy_relations);
  writer.write_entry("exclude_edges", is_set(options.exclude_edges), options.exclude_edges);
  writer.write_entry("exclude_pairs", is_set(options.exclude_pairs), options.exclude_pairs);
  writer.write_entry("fetch_indices", is_set(options.fetch_indices), options.fetch_indices);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const MostVisitedOptions& options) {
  MapWriter writer(arena, 7);
  writer.write_entry("walk_count", is_set(options.walk_count), options.walk_count);
  writer.write_entry("traversal_count", is_set(options.traversal_count), options.traversal_count);
  writer.write_entry("stop_probability", is_set(options.stop_probability),
      options.stop_probability);
  writer.write_entry("weighted", is_set(options.weighted), options.weighted);
  writer.write_entry("metapath", is_set(options.metapath), options.metapath);
  writer.write_entry("seed", is_set(options.seed), options.seed);
  writer.write_entry("temporal", is_set(options.temporal), options.temporal);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const NegativeOptions& options) {
  MapWriter writer(arena, 6);
  writer.write_entry("dst", is_set(options.dst), options.dst);
  writer.write_entry("relation", is_set(options.relation), options.relation);
  writer.write_entry("seed", is_set(options.seed), options.seed);
  writer.write_entry("strict", is_set(options.strict), options.strict);
  writer.write_entry("seed_times", is_set(options.seed_times), options.seed_times);
  writer.write_entry("weights", is_set(options.weights), options.weights);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const WalkOptions& options) {
  MapWriter writer(arena, 7);
  writer.write_entry("p", is_set(options.p), options.p);
  writer.write_entry("q", is_set(options.q), options.q);
  writer.write_entry("restart_probability", is_set(options.restart_probability),
      options.restart_probability);
  writer.write_entry("weighted", is_set(options.weighted), options.weighted);
  writer.write_entry("metapath", is_set(options.metapath), options.metapath);
  writer.write_entry("seed", is_set(options.seed), options.seed);
  writer.write_entry("temporal", is_set(options.temporal), options.temporal);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const FetchOptions& options) {
  MapWriter writer(arena, 2);
  writer.write_entry("indices", is_set(options.indices), options.indices);
  writer.write_entry("original_edge_ids", is_set(options.original_edge_ids),
      options.original_edge_ids);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const SubgraphOptions& options) {
  MapWriter writer(arena, 3);
  writer.write_entry("exclude_edges", is_set(options.exclude_edges), options.exclude_edges);
  writer.write_entry("exclude_pairs", is_set(options.exclude_pairs), options.exclude_pairs);
  writer.write_entry("lazy_relations", is_set(options.lazy_relations), options.lazy_relations);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const ShardOptions& options) {
  MapWriter writer(arena, 3);
  writer.write_entry("rank", is_set(options.rank), options.rank);
  writer.write_entry("world_size", is_set(options.world_size), options.world_size);
  writer.write_entry("node_ranks", is_set(options.node_ranks), options.node_ranks);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const AttributeOptions& options) {
  MapWriter writer(arena, 3);
  writer.write_entry("weights", is_set(options.weights), options.weights);
  writer.write_entry("times", is_set(options.times), options.times);
  writer.write_entry("node_times", is_set(options.node_times), options.node_times);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const RootOptions& options) {
  MapWriter writer(arena, 8);
  writer.write_entry("reduce", is_set(options.reduce), options.reduce);
  writer.write_entry("nodes", is_set(options.nodes), options.nodes);
  writer.write_entry("relu", is_set(options.relu), options.relu);
  writer.write_entry("ones_column", is_set(options.ones_column), options.ones_column);
  writer.write_entry("width", is_set(options.width), options.width);
  writer.write_entry("dtype", is_set(options.dtype), options.dtype);
  writer.write_entry("padded", is_set(options.padded), options.padded);
  writer.write_entry("validate", is_set(options.validate), options.validate);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const RootGradientRequest& options) {
  MapWriter writer(arena, 1);
  writer.write_entry("x", is_set(options.x), options.x);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const SpmmOptions& options) {
  MapWriter writer(arena, 5);
  writer.write_entry("weights", is_set(options.weights), options.weights);
  writer.write_entry("reduce", is_set(options.reduce), options.reduce);
  writer.write_entry("nodes", is_set(options.nodes), options.nodes);
  writer.write_entry("padded", is_set(options.padded), options.padded);
  writer.write_entry("validate", is_set(options.validate), options.validate);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const SpmmGradientRequest& options) {
  MapWriter writer(arena, 2);
  writer.write_entry("x", is_set(options.x), options.x);
  writer.write_entry("weights", is_set(options.weights), options.weights);
  return writer.get_map();
}

template <class = void>
GfValue pack(Arena& arena, const RecordStreamOptions& options) {
  MapWriter writer(arena, 1);
  writer.write_entry("wait", is_set(options.wait), options.wait);
  return writer.get_map();
}

template <class = void>
void unpack(Slot slot, RelationEdges& out) {
  MapReader reader(slot);
  reader.read_field("names", out.names);
  reader.read_field("edges", out.edges);
  reader.read_field("weights", out.weights);
  reader.read_field("times", out.times);
}

template <class = void>
void unpack(Slot slot, HeteroGraphOptions& out) {
  MapReader reader(slot);
  reader.read_field("num_nodes", out.num_nodes);
  reader.read_field("node_times", out.node_times);
  reader.read_field("reverse", out.reverse);
  reader.read_field("inferred_node_types", out.inferred_node_types);
}

template <class = void>
void unpack(Slot slot, AttentionGradients& out) {
  MapReader reader(slot);
  reader.read_field("x", out.x);
  reader.read_field("source_scores", out.source_scores);
  reader.read_field("destination_scores", out.destination_scores);
}

template <class = void>
void unpack(Slot slot, EdgeSoftmaxGradients& out) {
  MapReader reader(slot);
  reader.read_field("edge_scores", out.edge_scores);
}

template <class = void>
void unpack(Slot slot, SddmmGradients& out) {
  MapReader reader(slot);
  reader.read_field("source_rows", out.source_rows);
  reader.read_field("destination_rows", out.destination_rows);
}

template <class = void>
void unpack(Slot slot, EncodedIds& out) {
  MapReader reader(slot);
  reader.read_field("id_map", out.id_map);
  reader.read_field("columns", out.columns);
}

template <class = void>
void unpack(Slot slot, Dataset& out) {
  MapReader reader(slot);
  reader.read_field("graph", out.graph);
  reader.read_field("id_map", out.id_map);
  reader.read_field("features", out.features);
  reader.read_field("edge_features", out.edge_features);
  reader.read_field("labels", out.labels);
  reader.read_field("arrays", out.arrays);
  reader.read_field("manifest", out.manifest);
}

template <class = void>
void unpack(Slot slot, HeteroDataset& out) {
  MapReader reader(slot);
  reader.read_field("graph", out.graph);
  reader.read_field("id_map", out.id_map);
  reader.read_field("features", out.features);
  reader.read_field("edge_features", out.edge_features);
  reader.read_field("labels", out.labels);
  reader.read_field("arrays", out.arrays);
  reader.read_field("manifest", out.manifest);
}

template <class = void>
void unpack(Slot slot, MemoryStats& out) {
  MapReader reader(slot);
  reader.read_field("host_cached", out.host_cached);
  reader.read_field("gpu_cached", out.gpu_cached);
  reader.read_field("pinned", out.pinned);
}

template <class = void>
void unpack(Slot slot, Setting& out) {
  MapReader reader(slot);
  reader.read_field("key", out.key);
  reader.read_field("value", out.value);
  reader.read_field("variable", out.variable);
  reader.read_field("summary", out.summary);
}

template <class = void>
void unpack(Slot slot, GraphInfo& out) {
  MapReader reader(slot);
  reader.read_field("num_nodes", out.num_nodes);
  reader.read_field("num_edges", out.num_edges);
  reader.read_field("device", out.device);
  reader.read_field("is_pinned", out.is_pinned);
  reader.read_field("indptr", out.indptr);
  reader.read_field("indices", out.indices);
  reader.read_field("edge_ids", out.edge_ids);
  reader.read_field("numbered", out.numbered);
  reader.read_field("weights", out.weights);
  reader.read_field("times", out.times);
  reader.read_field("node_times", out.node_times);
  reader.read_field("relations", out.relations);
  reader.read_field("inferred_node_types", out.inferred_node_types);
}

template <class = void>
void unpack(Slot slot, HeteroGraphInfo& out) {
  MapReader reader(slot);
  reader.read_field("num_nodes", out.num_nodes);
  reader.read_field("num_edges", out.num_edges);
  reader.read_field("device", out.device);
  reader.read_field("is_pinned", out.is_pinned);
  reader.read_field("indptr", out.indptr);
  reader.read_field("indices", out.indices);
  reader.read_field("edge_ids", out.edge_ids);
  reader.read_field("numbered", out.numbered);
  reader.read_field("weights", out.weights);
  reader.read_field("times", out.times);
  reader.read_field("node_times", out.node_times);
  reader.read_field("relations", out.relations);
  reader.read_field("inferred_node_types", out.inferred_node_types);
}

template <class = void>
void unpack(Slot slot, LoaderTimings& out) {
  MapReader reader(slot);
  reader.read_field("batches", out.batches);
  reader.read_field("choosing", out.choosing);
  reader.read_field("sampling", out.sampling);
  reader.read_field("gathering", out.gathering);
  reader.read_field("waiting", out.waiting);
}

template <class = void>
void unpack(Slot slot, LoaderInfo& out) {
  MapReader reader(slot);
  reader.read_field("length", out.length);
  reader.read_field("device", out.device);
  reader.read_field("warnings", out.warnings);
  reader.read_field("timings", out.timings);
}

template <class = void>
void unpack(Slot slot, PaddedEdgeIds& out) {
  MapReader reader(slot);
  reader.read_field("csc_positions", out.csc_positions);
  reader.read_field("original_edge_ids", out.original_edge_ids);
}

template <class = void>
void unpack(Slot slot, Hop& out) {
  MapReader reader(slot);
  reader.read_hot_field("indptr", out.indptr);
  reader.read_hot_field("indices", out.indices);
  reader.read_hot_field("csc_positions", out.csc_positions);
  reader.read_hot_field("original_edge_ids", out.original_edge_ids);
  reader.read_hot_field("num_src", out.num_src);
  reader.read_hot_field("num_dst", out.num_dst);
  reader.read_hot_field("edges", static_cast<SampledEdges&>(out));
  reader.read_hot_field("dst_mask", out.dst_mask);
  reader.read_hot_field("unpadded_edge_count", out.unpadded_edge_count);
  reader.read_hot_field("global_source_count", out.global_source_count);
}

template <class = void>
void unpack(Slot slot, Batch& out) {
  MapReader reader(slot);
  reader.read_hot_field("nodes", out.nodes);
  reader.read_hot_field("tree", out.tree);
  reader.read_hot_field("seed_index", out.seed_index);
  reader.read_hot_field("hops", out.hops);
  reader.read_hot_field("pending", out.pending);
}

template <class = void>
void unpack(Slot slot, LoadedBatch& out) {
  MapReader reader(slot);
  reader.read_field("nodes", out.nodes);
  reader.read_field("tree", out.tree);
  reader.read_field("seed_index", out.seed_index);
  reader.read_field("hops", out.hops);
  reader.read_field("pending", out.pending);
  reader.read_field("added_nodes", out.added_nodes);
  reader.read_field("input_id", out.input_id);
  reader.read_field("padding", out.padding);
  reader.read_field("src", out.src);
  reader.read_field("dst", out.dst);
  reader.read_field("negatives", out.negatives);
  reader.read_field("labels", out.labels);
  reader.read_field("features", out.features);
  reader.read_field("edge_features", out.edge_features);
  reader.read_field("edge_index", out.edge_index);
  reader.read_field("edge_ids", out.edge_ids);
  reader.read_field("buffer", out.buffer);
  reader.read_field("node_mask", out.node_mask);
  reader.read_field("seed_mask", out.seed_mask);
  reader.read_field("target_count", out.target_count);
}

template <class = void>
void unpack(Slot slot, HeteroBatch& out) {
  MapReader reader(slot);
  reader.read_field("nodes", out.nodes);
  reader.read_field("tree", out.tree);
  reader.read_field("seed_index", out.seed_index);
  reader.read_field("hops", out.hops);
  reader.read_field("pending", out.pending);
}

template <class = void>
void unpack(Slot slot, HeteroLoadedBatch& out) {
  MapReader reader(slot);
  reader.read_field("nodes", out.nodes);
  reader.read_field("tree", out.tree);
  reader.read_field("seed_index", out.seed_index);
  reader.read_field("hops", out.hops);
  reader.read_field("pending", out.pending);
  reader.read_field("added_nodes", out.added_nodes);
  reader.read_field("input_id", out.input_id);
  reader.read_field("padding", out.padding);
  reader.read_field("src", out.src);
  reader.read_field("dst", out.dst);
  reader.read_field("negatives", out.negatives);
  reader.read_field("labels", out.labels);
  reader.read_field("features", out.features);
  reader.read_field("edge_features", out.edge_features);
  reader.read_field("edge_index", out.edge_index);
  reader.read_field("edge_ids", out.edge_ids);
  reader.read_field("buffer", out.buffer);
  reader.read_field("node_mask", out.node_mask);
  reader.read_field("seed_mask", out.seed_mask);
  reader.read_field("target_count", out.target_count);
}

template <class = void>
void unpack(Slot slot, FunctionInfo& out) {
  MapReader reader(slot);
  reader.read_field("name", out.name);
  reader.read_field("signature", out.signature);
  reader.read_field("summary", out.summary);
}

template <class = void>
void unpack(Slot slot, FeatureTableInfo& out) {
  MapReader reader(slot);
  reader.read_field("shape", out.shape);
  reader.read_field("dtype", out.dtype);
  reader.read_field("device", out.device);
  reader.read_field("is_pinned", out.is_pinned);
  reader.read_field("cached_rows", out.cached_rows);
  reader.read_field("hits", out.hits);
  reader.read_field("misses", out.misses);
}

template <class = void>
void unpack(Slot slot, QuantizedTableInfo& out) {
  MapReader reader(slot);
  reader.read_field("data", out.data);
  reader.read_field("format", out.format);
  reader.read_field("shape", out.shape);
  reader.read_field("dtype", out.dtype);
  reader.read_field("device", out.device);
}

template <class = void>
void unpack(Slot slot, FetchedSources& out) {
  MapReader reader(slot);
  reader.read_field("nodes", out.nodes);
  reader.read_field("tree", out.tree);
  reader.read_field("indices", out.indices);
  reader.read_field("num_src", out.num_src);
  reader.read_field("hop", out.hop);
}

template <class = void>
void unpack(Slot slot, HeteroFetchedSources& out) {
  MapReader reader(slot);
  reader.read_field("nodes", out.nodes);
  reader.read_field("tree", out.tree);
  reader.read_field("indices", out.indices);
  reader.read_field("num_src", out.num_src);
  reader.read_field("hop", out.hop);
}

template <class = void>
void unpack(Slot slot, MostVisitedNodes& out) {
  MapReader reader(slot);
  reader.read_field("nodes", out.nodes);
  reader.read_field("visit_counts", out.visit_counts);
}

template <class = void>
void unpack(Slot slot, Neighbors& out) {
  MapReader reader(slot);
  reader.read_hot_field("indptr", out.indptr);
  reader.read_hot_field("indices", out.indices);
  reader.read_hot_field("csc_positions", out.csc_positions);
  reader.read_hot_field("original_edge_ids", out.original_edge_ids);
  reader.read_hot_field("edges", static_cast<SampledEdges&>(out));
}

template <class = void>
void unpack(Slot slot, ShardInfo& out) {
  MapReader reader(slot);
  reader.read_field("node_count", out.node_count);
  reader.read_field("edge_count", out.edge_count);
  reader.read_field("byte_count", out.byte_count);
}

template <class = void>
void unpack(Slot slot, GroupedRows& out) {
  MapReader reader(slot);
  reader.read_field("grouped", out.grouped);
  reader.read_field("positions", out.positions);
  reader.read_field("counts", out.counts);
}

template <class = void>
void unpack(Slot slot, RootGradients& out) {
  MapReader reader(slot);
  reader.read_field("x", out.x);
}

template <class = void>
void unpack(Slot slot, SpmmGradients& out) {
  MapReader reader(slot);
  reader.read_field("x", out.x);
  reader.read_field("weights", out.weights);
}

template <class = void>
void unpack(Slot slot, TensorInfo& out) {
  MapReader reader(slot);
  reader.read_field("shape", out.shape);
  reader.read_field("dtype", out.dtype);
  reader.read_field("device", out.device);
  reader.read_field("is_pinned", out.is_pinned);
}

}  // namespace detail

template <class>
Graph Graph::from_csc(const Tensor& indptr, const Tensor& indices, const CscOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_FromCsc");
  return detail::call_typed<Graph>(entry_, context, indptr, indices, options);
}

template <class>
Graph Graph::from_edges(const Tensor& src, const Tensor& dst, const EdgeListOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_FromEdges");
  return detail::call_typed<Graph>(entry_, context, src, dst, options);
}

template <class>
Graph Graph::from_sharded_edges(const Tensor& src, const Tensor& dst, int64_t num_nodes,
    const Value& transport, const ShardOptions& sharding, const AttributeOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_FromEdges");
  return detail::call_typed<Graph>(entry_, context, src, dst, num_nodes, transport, sharding,
      options);
}

template <class>
GraphInfo Graph::describe(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_Describe");
  return detail::call_typed<GraphInfo>(entry_, context, *this);
}

template <class>
ShardInfo Graph::describe_shard(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_Describe");
  return detail::call_typed<ShardInfo>(entry_, context, *this);
}

template <class>
Tensor Graph::find_most_accessed_nodes(int64_t count, const AccessCountOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_HottestNodes");
  return detail::call_typed<Tensor>(entry_, context, *this, count, options);
}

template <class>
Graph Graph::pin(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_Pin");
  return detail::call_typed<Graph>(entry_, context, *this);
}

template <class>
void Graph::prepare_spmm(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("spmm._CAPI_Prepare");
  return detail::call_typed<void>(entry_, context, *this);
}

template <class>
Graph Graph::reverse(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_Reverse");
  return detail::call_typed<Graph>(entry_, context, *this);
}

template <class>
Batch Graph::sample(const Tensor& seeds, ListRef<int64_t> fanouts, const SampleOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_Sample");
  return detail::call_typed<Batch>(entry_, context, *this, seeds, fanouts, options);
}

template <class>
MostVisitedNodes Graph::sample_most_visited(const Tensor& seeds, int64_t count,
    const MostVisitedOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_SampleMostVisited");
  return detail::call_typed<MostVisitedNodes>(entry_, context, *this, seeds, count, options);
}

template <class>
Tensor Graph::sample_negatives(const Tensor& src, int64_t count, const NegativeOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_SampleNegatives");
  return detail::call_typed<Tensor>(entry_, context, *this, src, count, options);
}

template <class>
Neighbors Graph::sample_neighbors(const Tensor& seeds, int64_t fanout, const SampleOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_SampleNeighbors");
  return detail::call_typed<Neighbors>(entry_, context, *this, seeds, fanout, options);
}

template <class>
Tensor Graph::sample_random_walks(const Tensor& seeds, int64_t length, const WalkOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_SampleRandomWalks");
  return detail::call_typed<Tensor>(entry_, context, *this, seeds, length, options);
}

template <class>
Batch Graph::subgraph(const Tensor& nodes, const SubgraphOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_Subgraph");
  return detail::call_typed<Batch>(entry_, context, *this, nodes, options);
}

template <class>
Graph Graph::to(const std::string& device, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_To");
  return detail::call_typed<Graph>(entry_, context, *this, device);
}

template <class>
Graph Graph::with_transport(const Value& transport, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_WithTransport");
  return detail::call_typed<Graph>(entry_, context, *this, transport);
}

template <class>
HeteroGraph HeteroGraph::from_relations(ListRef<RelationEdges> relations,
    const HeteroGraphOptions& options, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_FromRelations");
  return detail::call_typed<HeteroGraph>(entry_, context, relations, options);
}

template <class>
HeteroGraph HeteroGraph::from_sharded_relations(ListRef<RelationEdges> relations,
    const Value& transport, const ShardOptions& sharding, const HeteroGraphOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_FromRelations");
  return detail::call_typed<HeteroGraph>(entry_, context, relations, transport, sharding, options);
}

template <class>
HeteroGraphInfo HeteroGraph::describe(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_Describe");
  return detail::call_typed<HeteroGraphInfo>(entry_, context, *this);
}

template <class>
ShardInfo HeteroGraph::describe_shard(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_Describe");
  return detail::call_typed<ShardInfo>(entry_, context, *this);
}

template <class>
std::pair<std::vector<RelationEdges>, HeteroGraphOptions> HeteroGraph::export_relations(
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_Relations");
  return detail::call_typed<std::pair<std::vector<RelationEdges>, HeteroGraphOptions>>(entry_,
      context, *this);
}

template <class>
HeteroGraph HeteroGraph::pin(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_Pin");
  return detail::call_typed<HeteroGraph>(entry_, context, *this);
}

template <class>
HeteroGraph HeteroGraph::reverse(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_Reverse");
  return detail::call_typed<HeteroGraph>(entry_, context, *this);
}

template <class>
HeteroBatch HeteroGraph::sample(const ByType<Tensor>& seeds,
    const ByType<std::vector<int64_t>>& fanouts, const SampleOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_Sample");
  return detail::call_typed<HeteroBatch>(entry_, context, *this, seeds, fanouts, options);
}

template <class>
MostVisitedNodes HeteroGraph::sample_most_visited(const ByType<Tensor>& seeds, int64_t count,
    const MostVisitedOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_SampleMostVisited");
  return detail::call_typed<MostVisitedNodes>(entry_, context, *this, seeds, count, options);
}

template <class>
Tensor HeteroGraph::sample_negatives(const Tensor& src, int64_t count,
    const NegativeOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_SampleNegatives");
  return detail::call_typed<Tensor>(entry_, context, *this, src, count, options);
}

template <class>
ByRelation<Neighbors> HeteroGraph::sample_neighbors(const ByType<Tensor>& seeds,
    const ByType<int64_t>& fanout, const SampleOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_SampleNeighbors");
  return detail::call_typed<ByRelation<Neighbors>>(entry_, context, *this, seeds, fanout, options);
}

template <class>
Tensor HeteroGraph::sample_random_walks(const ByType<Tensor>& seeds, int64_t length,
    const WalkOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_SampleRandomWalks");
  return detail::call_typed<Tensor>(entry_, context, *this, seeds, length, options);
}

template <class>
HeteroBatch HeteroGraph::subgraph(const ByType<Tensor>& nodes, const SubgraphOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_Subgraph");
  return detail::call_typed<HeteroBatch>(entry_, context, *this, nodes, options);
}

template <class>
HeteroGraph HeteroGraph::to(const std::string& device, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("graph._CAPI_To");
  return detail::call_typed<HeteroGraph>(entry_, context, *this, device);
}

template <class>
HeteroGraph HeteroGraph::with_transport(const Value& transport, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_WithTransport");
  return detail::call_typed<HeteroGraph>(entry_, context, *this, transport);
}

template <class>
Tensor SampledEdges::fetch_edge_ids(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_FetchEdgeIds");
  return detail::call_typed<Tensor>(entry_, context, *this);
}

template <class>
Tensor SampledEdges::fetch_global_indices(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_FetchIndices");
  return detail::call_typed<Tensor>(entry_, context, *this);
}

template <class>
PaddedEdgeIds SampledEdges::fetch_padded_edge_ids(int64_t capacity, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_FetchPaddedEdgeIds");
  return detail::call_typed<PaddedEdgeIds>(entry_, context, *this, capacity);
}

template <class>
Event SampledEdges::start_fetch(const FetchOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_StartFetch");
  return detail::call_typed<Event>(entry_, context, *this, options);
}

template <class>
Neighbors SampledEdges::without_edges(const Filter& filter, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_WithoutEdges");
  return detail::call_typed<Neighbors>(entry_, context, *this, filter);
}

template <class>
FetchedSources PendingBatch::finish_sample(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_FinishSample");
  return detail::call_typed<FetchedSources>(entry_, context, *this);
}

template <class>
HeteroFetchedSources HeteroPendingBatch::finish_sample(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("sampling._CAPI_FinishSample");
  return detail::call_typed<HeteroFetchedSources>(entry_, context, *this);
}

template <class>
Filter::Filter(const Tensor& ids, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "utils.filter._CAPI_DGLFilterCreateFromSet");
  static_cast<Handle&>(*this) = detail::call_typed<Handle>(entry_, context, ids);
}

template <class>
Tensor Filter::find_excluded_indices(const Tensor& test, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function(
      "utils.filter._CAPI_DGLFilterFindExcludedIndices");
  return detail::call_typed<Tensor>(entry_, context, *this, test);
}

template <class>
Tensor Filter::find_included_indices(const Tensor& test, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function(
      "utils.filter._CAPI_DGLFilterFindIncludedIndices");
  return detail::call_typed<Tensor>(entry_, context, *this, test);
}

template <class>
Tensor Filter::list_ids(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("utils.filter._CAPI_ListIds");
  return detail::call_typed<Tensor>(entry_, context, *this);
}

template <class>
FeatureTable::FeatureTable(TableRef table, int64_t cache_bytes, const FeatureTableOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_CreateFeatureTable");
  static_cast<Handle&>(*this) = detail::call_typed<Handle>(entry_, context, table, cache_bytes,
      options);
}

template <class>
FeatureTableInfo FeatureTable::describe(const StatisticsOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_DescribeFeatureTable");
  return detail::call_typed<FeatureTableInfo>(entry_, context, *this, options);
}

template <class>
QuantizedTable::QuantizedTable(const Tensor& data, QuantizationFormat format,
    ListRef<int64_t> row_shape, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_CreateQuantizedTable");
  static_cast<Handle&>(*this) = detail::call_typed<Handle>(entry_, context, data, format,
      row_shape);
}

template <class>
QuantizedTableInfo QuantizedTable::describe(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function(
      "rows._CAPI_DescribeQuantizedTable");
  return detail::call_typed<QuantizedTableInfo>(entry_, context, *this);
}

template <class>
IdMap IdMap::from_ids(IdListRef ids, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_CreateIdMap");
  return detail::call_typed<IdMap>(entry_, context, ids);
}

template <class>
Tensor IdMap::find_nodes(IdListRef ids, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_FindNodes");
  return detail::call_typed<Tensor>(entry_, context, *this, ids);
}

template <class>
IdList IdMap::list_ids(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_ListIds");
  return detail::call_typed<IdList>(entry_, context, *this);
}

template <class>
IdEncoder IdEncoder::create_empty(const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_CreateIdEncoder");
  return detail::call_typed<IdEncoder>(entry_, context);
}

template <class>
void IdEncoder::append_ids(int64_t column, IdListRef ids, const AppendOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_AppendIds");
  return detail::call_typed<void>(entry_, context, *this, column, ids, options);
}

template <class>
EncodedIds IdEncoder::finish_ids(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_FinishIds");
  return detail::call_typed<EncodedIds>(entry_, context, *this);
}

template <class>
WriteWatch::WriteWatch(const Tensor& table, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_CreateWriteWatch");
  static_cast<Handle&>(*this) = detail::call_typed<Handle>(entry_, context, table);
}

template <class>
int64_t WriteWatch::poll_version(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_PollVersion");
  return detail::call_typed<int64_t>(entry_, context, *this);
}

template <class>
bool Event::is_done(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("event._CAPI_IsDone");
  return detail::call_typed<bool>(entry_, context, *this);
}

template <class>
void Event::synchronize(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("event._CAPI_Synchronize");
  return detail::call_typed<void>(entry_, context, *this);
}

template <class>
void Event::wait_on_stream(const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("event._CAPI_Wait");
  return detail::call_typed<void>(entry_, context, *this);
}

template <class>
PollResult<LoadedBatch> Epoch::peek_batch(int64_t batch, const TimeoutOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Peek");
  return detail::call_typed<PollResult<LoadedBatch>>(entry_, context, *this, batch, options);
}

template <class>
bool Epoch::stop_workers(const TimeoutOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Stop");
  return detail::call_typed<bool>(entry_, context, *this, options);
}

template <class>
PollResult<LoadedBatch> Epoch::take_batch(const TimeoutOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Next");
  return detail::call_typed<PollResult<LoadedBatch>>(entry_, context, *this, options);
}

template <class>
PollResult<HeteroLoadedBatch> HeteroEpoch::peek_batch(int64_t batch, const TimeoutOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Peek");
  return detail::call_typed<PollResult<HeteroLoadedBatch>>(entry_, context, *this, batch, options);
}

template <class>
bool HeteroEpoch::stop_workers(const TimeoutOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Stop");
  return detail::call_typed<bool>(entry_, context, *this, options);
}

template <class>
PollResult<HeteroLoadedBatch> HeteroEpoch::take_batch(const TimeoutOptions& options,
    const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Next");
  return detail::call_typed<PollResult<HeteroLoadedBatch>>(entry_, context, *this, options);
}

template <class>
LoaderInfo Loader::describe(const StatisticsOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Describe");
  return detail::call_typed<LoaderInfo>(entry_, context, *this, options);
}

template <class>
Epoch Loader::start_epoch(const StartOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Start");
  return detail::call_typed<Epoch>(entry_, context, *this, options);
}

template <class>
Loader Loader::with_tables(const TableOptions& tables, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_WithTables");
  return share_position_with(detail::call_typed<Loader>(entry_, context, *this, tables));
}

template <class>
LoaderInfo HeteroLoader::describe(const StatisticsOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Describe");
  return detail::call_typed<LoaderInfo>(entry_, context, *this, options);
}

template <class>
HeteroEpoch HeteroLoader::start_epoch(const StartOptions& options, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_Start");
  return detail::call_typed<HeteroEpoch>(entry_, context, *this, options);
}

template <class>
HeteroLoader HeteroLoader::with_tables(const TableOptions& tables, const Context& context) const {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_WithTables");
  return share_position_with(detail::call_typed<HeteroLoader>(entry_, context, *this, tables));
}

template <class>
NodeLoader::NodeLoader(const Graph& graph, const Tensor& seeds, ListRef<int64_t> fanouts,
    const LoaderOptions& options, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_CreateNodeLoader");
  static_cast<Handle&>(*this) = detail::call_typed<Handle>(entry_, context, graph, seeds, fanouts,
      options);
}

template <class>
HeteroNodeLoader::HeteroNodeLoader(const HeteroGraph& graph, const ByType<Tensor>& seeds,
    const ByType<std::vector<int64_t>>& fanouts, const LoaderOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_CreateNodeLoader");
  static_cast<Handle&>(*this) = detail::call_typed<Handle>(entry_, context, graph, seeds, fanouts,
      options);
}

template <class>
LinkLoader::LinkLoader(const Graph& graph, const TensorPair& pairs, ListRef<int64_t> fanouts,
    const LoaderOptions& options, const LinkOptions& links, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_CreateLinkLoader");
  static_cast<Handle&>(*this) = detail::call_typed<Handle>(entry_, context, graph, pairs, fanouts,
      options, links);
}

template <class>
HeteroLinkLoader::HeteroLinkLoader(const HeteroGraph& graph, const ByType<TensorPair>& pairs,
    const ByType<std::vector<int64_t>>& fanouts, const LoaderOptions& options,
    const LinkOptions& links, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("loader._CAPI_CreateLinkLoader");
  static_cast<Handle&>(*this) = detail::call_typed<Handle>(entry_, context, graph, pairs, fanouts,
      options, links);
}

template <class>
Tensor aggregate_with_attention(AdjacencyRef edges, TableRef x, const Tensor& source_scores,
    const Tensor& destination_scores, const AttentionOptions& options, const Context& context,
    const Tensor& out) {
  static const GfFunction* const entry_ = detail::find_function("attention._CAPI_Aggregate");
  return detail::call_typed<Tensor>(entry_, context, edges, x, source_scores, destination_scores,
      detail::add_padding_option(options, edges), out);
}

template <class>
AttentionGradients aggregate_with_attention_backward(AdjacencyRef edges, TableRef x,
    const Tensor& source_scores, const Tensor& destination_scores, const Tensor& grad,
    const AttentionOptions& options, const AttentionGradientRequest& needs_input_grad,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "attention._CAPI_AggregateBackward");
  return detail::call_typed<AttentionGradients>(entry_, context, edges, x, source_scores,
      destination_scores, grad, detail::add_padding_option(options, edges), needs_input_grad);
}

template <class>
Tensor compute_edge_softmax(AdjacencyRef edges, const Tensor& edge_scores,
    const EdgeSoftmaxOptions& options, const Context& context, const Tensor& out) {
  static const GfFunction* const entry_ = detail::find_function("attention._CAPI_EdgeSoftmax");
  return detail::call_typed<Tensor>(entry_, context, edges, edge_scores,
      detail::add_padding_option(options, edges), out);
}

template <class>
EdgeSoftmaxGradients compute_edge_softmax_backward(AdjacencyRef edges, const Tensor& edge_scores,
    const Tensor& grad, const EdgeSoftmaxOptions& options,
    const EdgeSoftmaxGradientRequest& needs_input_grad, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "attention._CAPI_EdgeSoftmaxBackward");
  return detail::call_typed<EdgeSoftmaxGradients>(entry_, context, edges, edge_scores, grad,
      detail::add_padding_option(options, edges), needs_input_grad);
}

template <class>
Tensor compute_sddmm(AdjacencyRef edges, const Tensor& source_rows, const Tensor& destination_rows,
    const SddmmOptions& options, const Context& context, const Tensor& out) {
  static const GfFunction* const entry_ = detail::find_function("attention._CAPI_Sddmm");
  return detail::call_typed<Tensor>(entry_, context, edges, source_rows, destination_rows,
      detail::add_padding_option(options, edges), out);
}

template <class>
SddmmGradients compute_sddmm_backward(AdjacencyRef edges, const Tensor& source_rows,
    const Tensor& destination_rows, const Tensor& grad, const SddmmOptions& options,
    const SddmmGradientRequest& needs_input_grad, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("attention._CAPI_SddmmBackward");
  return detail::call_typed<SddmmGradients>(entry_, context, edges, source_rows, destination_rows,
      grad, detail::add_padding_option(options, edges), needs_input_grad);
}

template <class>
Dataset open_dataset(const std::string& path, const OpenOptions& options, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_Open");
  return detail::call_typed<Dataset>(entry_, context, path, options);
}

template <class>
HeteroDataset open_hetero_dataset(const std::string& path, const OpenOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_Open");
  return detail::call_typed<HeteroDataset>(entry_, context, path, options);
}

template <class>
ByType<IdMap> open_id_maps(const std::string& path, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_OpenIdMaps");
  return detail::call_typed<ByType<IdMap>>(entry_, context, path);
}

template <class>
void save_dataset(const std::string& path, AnyGraphRef graph, const SaveOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("dataset._CAPI_Save");
  return detail::call_typed<void>(entry_, context, path, graph, options);
}

template <class>
int64_t count_gpus(const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("device._CAPI_CountGpus");
  return detail::call_typed<int64_t>(entry_, context);
}

template <class>
void empty_cache(const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("device._CAPI_EmptyCache");
  return detail::call_typed<void>(entry_, context);
}

template <class>
MemoryStats get_memory_stats(const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("device._CAPI_MemoryStats");
  return detail::call_typed<MemoryStats>(entry_, context);
}

template <class>
void synchronize_stream(const std::string& device, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("device._CAPI_Synchronize");
  return detail::call_typed<void>(entry_, context, device);
}

template <class>
void apply_adagrad(const Tensor& table, const Tensor& index, const Tensor& gradients,
    const Tensor& sum, int64_t step, const AdagradOptions& options, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("embedding._CAPI_ApplyAdagrad");
  return detail::call_typed<void>(entry_, context, table, index, gradients, sum, step, options);
}

template <class>
void apply_adam(const Tensor& table, const Tensor& index, const Tensor& gradients,
    const Tensor& exp_avg, const Tensor& exp_avg_sq, int64_t step, const AdamOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("embedding._CAPI_ApplyAdam");
  return detail::call_typed<void>(entry_, context, table, index, gradients, exp_avg, exp_avg_sq,
      step, options);
}

template <class>
void apply_sgd(const Tensor& table, const Tensor& index, const Tensor& gradients,
    const SgdOptions& options, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("embedding._CAPI_ApplySgd");
  return detail::call_typed<void>(entry_, context, table, index, gradients, options);
}

template <class>
bool is_libxsmm_enabled(const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "global_config._CAPI_DGLConfigGetLibxsmm");
  return detail::call_typed<bool>(entry_, context);
}

template <class>
void use_libxsmm(bool flag, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "global_config._CAPI_DGLConfigSetLibxsmm");
  return detail::call_typed<void>(entry_, context, flag);
}

template <class>
void divide_threads(int64_t rank_count, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "global_config._CAPI_DivideThreads");
  return detail::call_typed<void>(entry_, context, rank_count);
}

template <class>
Value get_config(const std::string& key, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("global_config._CAPI_Get");
  return detail::call_typed<Value>(entry_, context, key);
}

template <class>
std::vector<Setting> list_config(const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("global_config._CAPI_List");
  return detail::call_typed<std::vector<Setting>>(entry_, context);
}

template <class>
void set_config(const std::string& key, const Value& value, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("global_config._CAPI_Set");
  return detail::call_typed<void>(entry_, context, key, value);
}

template <class>
void scatter_pinned_rows(const Tensor& table, const Tensor& index, const Tensor& rows,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "ndarray.uvm._CAPI_DGLIndexScatterGPUToCPU");
  return detail::call_typed<void>(entry_, context, table, index, rows);
}

template <class>
Tensor gather_pinned_rows(const Tensor& table, const Tensor& index, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "ndarray.uvm._CAPI_DGLIndexSelectCPUFromGPU");
  return detail::call_typed<Tensor>(entry_, context, table, index);
}

template <class>
std::vector<FunctionInfo> list_functions(const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("registry._CAPI_ListFunctions");
  return detail::call_typed<std::vector<FunctionInfo>>(entry_, context);
}

template <class>
void register_function(const std::string& name, const Value& function,
    const FunctionOptions& options, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("registry._CAPI_RegisterFunction");
  return detail::call_typed<void>(entry_, context, name, function, options);
}

template <class>
Tensor gather(TableRef table, const Tensor& index, const GatherOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_Gather");
  return detail::call_typed<Tensor>(entry_, context, table, index, options);
}

template <class>
void notify_write(TableRef table, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_NotifyWrite");
  return detail::call_typed<void>(entry_, context, table);
}

template <class>
Tensor pin(const Tensor& array, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_Pin");
  return detail::call_typed<Tensor>(entry_, context, array);
}

template <class>
QuantizedTable quantize_table(const Tensor& table, QuantizationFormat format,
    const QuantizeOptions& options, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_QuantizeTable");
  return detail::call_typed<QuantizedTable>(entry_, context, table, format, options);
}

template <class>
void scatter(TableRef table, const Tensor& index, const Tensor& rows, const ScatterOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("rows._CAPI_Scatter");
  return detail::call_typed<void>(entry_, context, table, index, rows, options);
}

template <class>
Graph open_sharded_graph(const std::string& path, const Value& transport,
    const ShardOptions& sharding, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_FromDataset");
  return detail::call_typed<Graph>(entry_, context, path, transport, sharding);
}

template <class>
HeteroGraph open_sharded_hetero_graph(const std::string& path, const Value& transport,
    const ShardOptions& sharding, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_FromDataset");
  return detail::call_typed<HeteroGraph>(entry_, context, path, transport, sharding);
}

template <class>
Tensor gather_concatenated(ListRef<Tensor> tables, const Tensor& index, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "sharding._CAPI_GatherConcatenated");
  return detail::call_typed<Tensor>(entry_, context, tables, index);
}

template <class>
GroupedRows group_rows_by_shard(const Tensor& index, ListRef<int64_t> end_offsets,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_GroupRows");
  return detail::call_typed<GroupedRows>(entry_, context, index, end_offsets);
}

template <class>
void report_error_to_ranks(const Value& transport, const ShardOptions& sharding,
    const std::string& message, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("sharding._CAPI_ReportError");
  return detail::call_typed<void>(entry_, context, transport, sharding, message);
}

template <class>
Tensor aggregate_with_root(AdjacencyRef edges, TableRef x, const RootOptions& options,
    const Context& context, const Tensor& out) {
  static const GfFunction* const entry_ = detail::find_function("spmm._CAPI_AggregateWithRoot");
  return detail::call_typed<Tensor>(entry_, context, edges, x,
      detail::add_padding_option(options, edges), out);
}

template <class>
RootGradients aggregate_with_root_backward(AdjacencyRef edges, TableRef x, const Tensor& grad,
    const RootOptions& options, const RootGradientRequest& needs_input_grad,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function(
      "spmm._CAPI_AggregateWithRootBackward");
  return detail::call_typed<RootGradients>(entry_, context, edges, x, grad,
      detail::add_padding_option(options, edges), needs_input_grad);
}

template <class>
std::string get_spmm_path(const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("spmm._CAPI_Path");
  return detail::call_typed<std::string>(entry_, context);
}

template <class>
Tensor spmm(AdjacencyRef edges, TableRef x, const SpmmOptions& options, const Context& context,
    const Tensor& out) {
  static const GfFunction* const entry_ = detail::find_function("spmm._CAPI_Spmm");
  return detail::call_typed<Tensor>(entry_, context, edges, x,
      detail::add_padding_option(options, edges), out);
}

template <class>
SpmmGradients spmm_backward(AdjacencyRef edges, TableRef x, const Tensor& grad,
    const SpmmOptions& options, const SpmmGradientRequest& needs_input_grad,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("spmm._CAPI_SpmmBackward");
  return detail::call_typed<SpmmGradients>(entry_, context, edges, x, grad,
      detail::add_padding_option(options, edges), needs_input_grad);
}

template <class>
Tensor align_tensor(const Tensor& tensor, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("tensor._CAPI_Align");
  return detail::call_typed<Tensor>(entry_, context, tensor);
}

template <class>
Tensor allocate(ListRef<int64_t> shape, const std::string& dtype, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("tensor._CAPI_Allocate");
  return detail::call_typed<Tensor>(entry_, context, shape, dtype);
}

template <class>
Tensor borrow_tensor(const Tensor& tensor, const Tensor& allocation, const Value& owner,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("tensor._CAPI_Borrow");
  return detail::call_typed<Tensor>(entry_, context, tensor, allocation, owner);
}

template <class>
Tensor copy_tensor(const Tensor& tensor, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("tensor._CAPI_Copy");
  return detail::call_typed<Tensor>(entry_, context, tensor);
}

template <class>
TensorInfo describe_tensor(const Tensor& tensor, const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("tensor._CAPI_Describe");
  return detail::call_typed<TensorInfo>(entry_, context, tensor);
}

template <class>
void record_stream(const Tensor& tensor, const RecordStreamOptions& options,
    const Context& context) {
  static const GfFunction* const entry_ = detail::find_function("tensor._CAPI_RecordStream");
  return detail::call_typed<void>(entry_, context, tensor, options);
}

}  // namespace gf
