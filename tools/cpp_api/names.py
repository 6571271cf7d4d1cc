"""The C++ names of the table's entries, and the result types that their signatures omit.

Parameters and options come from the signatures alone. An entry without a line in `ENTRIES` gets its
own name in snake case, and is a method if its first parameter is an object.
"""

from __future__ import annotations

from dataclasses import dataclass, field


@dataclass(frozen=True)
class EntryNames:
    #: `function`, `Class.method`, `Class::static_method`, or `Class()` for a constructor. A method
    #: of `Graph` is also one of `HeteroGraph`, unless `is_homogeneous_only`.
    path: str
    #: The struct's name for each parameter that is a map of options, in order.
    options: tuple[str, ...] = ()
    #: The result's type, if the signature has a record or prose.
    result: str | None = None
    is_homogeneous_only: bool = False
    #: For a function whose result depends on the kind of graph: its heterogeneous variant's name.
    hetero_name: str | None = None


@dataclass(frozen=True)
class ClassNames:
    summary: str
    base: str | None = None
    #: A class template of graphfeed/mixins.hpp. `{}` becomes "" or "Hetero".
    mixin: str | None = None
    #: The summary of the `Hetero` variant of a handle class, if it has one.
    hetero_summary: str | None = None
    #: The types of a result struct's fields: the names, separated by spaces, for each type.
    #: `T | map` and `by_relation[T]` are `T` for a `Graph`, and a map of `T` for a `HeteroGraph`.
    #: The field whose type is `base` becomes the base class.
    fields: dict[str, str] = field(default_factory=dict)


#: The entries that have no generated wrapper, and why.
OMITTED_ENTRIES = {
    **{
        f"loader.coo._CAPI_{name}": "it is the inner loop of graphfeed.pyg, with a private layout"
        for name in (
            "Create",
            "ListIndices",
            "Load",
            "Next",
            "SampleLinks",
            "SampleNodes",
            "Start",
            "Stop",
        )
    },
    "registry._CAPI_Echo": "it tests a binding",
    "registry._CAPI_Ignore": "it times a binding",
    "sampling._CAPI_CountGlobalSources": "only a binding that pickles hops needs it",
    "sampling._CAPI_SelectRelations": "graphfeed/mixins.hpp wraps it in ByRelation",
    "tensor._CAPI_DescribeMapping": "only a binding that detects its host's writes needs it",
    "tensor._CAPI_IsReadOnlyMapping": "only a binding that cannot enforce `const` needs it",
    "tensor._CAPI_To": "graphfeed/tensor.hpp wraps it as Tensor::to",
}

#: The options for which an empty list or map differs from none. They are `std::optional`.
OPTIONS_WITH_EMPTY_VALUE = {"HeteroGraphOptions.reverse"}

#: The names of enums, by their first choice. The default is the option's name.
ENUM_NAMES = {
    "neighbor": "SamplingMethod",
    "int8": "QuantizationFormat",
    "float16": "FloatType",
    "dot": "SddmmOperation",
}

#: The results of the calls that are short enough for unpacking to be a measurable part.
HOT_RESULTS = {"Batch", "Hop", "Neighbors"}

#: Aliases for unions. Each has a variant for parameters, with the suffix `Ref`.
UNION_NAMES = {
    "Graph, HeteroGraph": "AnyGraph",
    "Loader, HeteroLoader": "AnyLoader",
    "Tensor, FeatureTable, QuantizedTable": "Table",
    "Tensor, QuantizedTable": "StoredTable",
    "Tensor, TensorPair": "IdList",
    "bool, Tensor": "OutputRequest",
    "Tensor, Filter": "EdgeSet",
    "TensorPair, Graph, SampledEdges": "Adjacency",
}

_E = EntryNames
ENTRIES = {
    "attention._CAPI_Aggregate": _E("aggregate_with_attention", ("AttentionOptions",)),
    "attention._CAPI_AggregateBackward": _E(
        "aggregate_with_attention_backward",
        ("AttentionOptions", "AttentionGradientRequest"),
        "AttentionGradients",
    ),
    "attention._CAPI_EdgeSoftmax": _E("compute_edge_softmax", ("EdgeSoftmaxOptions",)),
    "attention._CAPI_EdgeSoftmaxBackward": _E(
        "compute_edge_softmax_backward",
        ("EdgeSoftmaxOptions", "EdgeSoftmaxGradientRequest"),
        "EdgeSoftmaxGradients",
    ),
    "attention._CAPI_Sddmm": _E("compute_sddmm", ("SddmmOptions",)),
    "attention._CAPI_SddmmBackward": _E(
        "compute_sddmm_backward", ("SddmmOptions", "SddmmGradientRequest"), "SddmmGradients"
    ),
    "dataset._CAPI_AppendIds": _E("IdEncoder.append_ids", ("AppendOptions",)),
    "dataset._CAPI_CreateIdEncoder": _E("IdEncoder::create_empty"),
    "dataset._CAPI_CreateIdMap": _E("IdMap::from_ids"),
    "dataset._CAPI_FinishIds": _E("IdEncoder.finish_ids", result="EncodedIds"),
    "dataset._CAPI_OpenIdMaps": _E("open_id_maps"),
    "dataset._CAPI_Open": _E(
        "open_dataset", ("OpenOptions",), "Dataset", hetero_name="open_hetero_dataset"
    ),
    "dataset._CAPI_Save": _E("save_dataset", ("SaveOptions",)),
    "device._CAPI_MemoryStats": _E("get_memory_stats", result="MemoryStats"),
    "device._CAPI_Synchronize": _E("synchronize_stream"),
    "embedding._CAPI_ApplyAdagrad": _E("apply_adagrad", ("AdagradOptions",)),
    "embedding._CAPI_ApplyAdam": _E("apply_adam", ("AdamOptions",)),
    "embedding._CAPI_ApplySgd": _E("apply_sgd", ("SgdOptions",)),
    "event._CAPI_Wait": _E("Event.wait_on_stream"),
    "global_config._CAPI_DGLConfigGetLibxsmm": _E("is_libxsmm_enabled"),
    "global_config._CAPI_DGLConfigSetLibxsmm": _E("use_libxsmm"),
    "global_config._CAPI_Get": _E("get_config"),
    "global_config._CAPI_List": _E("list_config", result="list[Setting]"),
    "global_config._CAPI_Set": _E("set_config"),
    "graph._CAPI_Describe": _E("Graph.describe", result="GraphInfo"),
    "graph._CAPI_FromCsc": _E("Graph::from_csc", ("CscOptions",), is_homogeneous_only=True),
    "graph._CAPI_FromEdges": _E(
        "Graph::from_edges", ("EdgeListOptions",), is_homogeneous_only=True
    ),
    "graph._CAPI_FromRelations": _E(
        "HeteroGraph::from_relations", ("RelationEdges", "HeteroGraphOptions")
    ),
    "graph._CAPI_Relations": _E(
        "HeteroGraph.export_relations", result="[list[RelationEdges], HeteroGraphOptions]"
    ),
    "loader._CAPI_CreateLinkLoader": _E("LinkLoader()", ("LoaderOptions", "LinkOptions")),
    "loader._CAPI_CreateNodeLoader": _E("NodeLoader()", ("LoaderOptions",)),
    "loader._CAPI_Describe": _E("Loader.describe", ("StatisticsOptions",), "LoaderInfo"),
    "loader._CAPI_FetchPaddedEdgeIds": _E(
        "SampledEdges.fetch_padded_edge_ids", result="PaddedEdgeIds"
    ),
    "loader._CAPI_Next": _E("Epoch.take_batch", ("TimeoutOptions",), "poll[LoadedBatch]"),
    "loader._CAPI_Peek": _E("Epoch.peek_batch", ("TimeoutOptions",), "poll[LoadedBatch]"),
    "loader._CAPI_Start": _E("Loader.start_epoch", ("StartOptions",)),
    "loader._CAPI_Stop": _E("Epoch.stop_workers", ("TimeoutOptions",)),
    "loader._CAPI_WithTables": _E("Loader.with_tables", ("TableOptions",)),
    "ndarray.uvm._CAPI_DGLIndexScatterGPUToCPU": _E("scatter_pinned_rows"),
    "ndarray.uvm._CAPI_DGLIndexSelectCPUFromGPU": _E("gather_pinned_rows"),
    "registry._CAPI_ListFunctions": _E("list_functions", result="list[FunctionInfo]"),
    "registry._CAPI_RegisterFunction": _E("register_function", ("FunctionOptions",)),
    "rows._CAPI_CreateFeatureTable": _E("FeatureTable()", ("FeatureTableOptions",)),
    "rows._CAPI_CreateQuantizedTable": _E("QuantizedTable()"),
    "rows._CAPI_CreateWriteWatch": _E("WriteWatch()"),
    "rows._CAPI_DescribeFeatureTable": _E(
        "FeatureTable.describe", ("StatisticsOptions",), "FeatureTableInfo"
    ),
    "rows._CAPI_DescribeQuantizedTable": _E("QuantizedTable.describe", result="QuantizedTableInfo"),
    "rows._CAPI_QuantizeTable": _E("quantize_table", ("QuantizeOptions",)),
    "sampling._CAPI_FetchIndices": _E("SampledEdges.fetch_global_indices"),
    "sampling._CAPI_FinishSample": _E("PendingBatch.finish_sample", result="FetchedSources"),
    "sampling._CAPI_HottestNodes": _E(
        "Graph.find_most_accessed_nodes", ("AccessCountOptions",), is_homogeneous_only=True
    ),
    "sampling._CAPI_Sample": _E("Graph.sample", ("SampleOptions",), "Batch"),
    "sampling._CAPI_SampleMostVisited": _E(
        "Graph.sample_most_visited", ("MostVisitedOptions",), "MostVisitedNodes"
    ),
    "sampling._CAPI_SampleNegatives": _E("Graph.sample_negatives", ("NegativeOptions",)),
    "sampling._CAPI_SampleNeighbors": _E(
        "Graph.sample_neighbors", ("SampleOptions",), "by_relation[Neighbors]"
    ),
    "sampling._CAPI_SampleRandomWalks": _E("Graph.sample_random_walks", ("WalkOptions",)),
    "sampling._CAPI_StartFetch": _E("SampledEdges.start_fetch", ("FetchOptions",)),
    "sampling._CAPI_Subgraph": _E("Graph.subgraph", ("SubgraphOptions",), "Batch"),
    "sampling._CAPI_WithoutEdges": _E("SampledEdges.without_edges", result="Neighbors"),
    "spmm._CAPI_AggregateWithRoot": _E("aggregate_with_root", ("RootOptions",)),
    "spmm._CAPI_AggregateWithRootBackward": _E(
        "aggregate_with_root_backward", ("RootOptions", "RootGradientRequest"), "RootGradients"
    ),
    "spmm._CAPI_Path": _E("get_spmm_path"),
    "sharding._CAPI_Describe": _E("Graph.describe_shard", result="ShardInfo"),
    "sharding._CAPI_FromDataset": _E(
        "open_sharded_graph", ("ShardOptions",), hetero_name="open_sharded_hetero_graph"
    ),
    "sharding._CAPI_FromEdges": _E(
        "Graph::from_sharded_edges", ("ShardOptions", "AttributeOptions"), is_homogeneous_only=True
    ),
    "sharding._CAPI_FromRelations": _E(
        "HeteroGraph::from_sharded_relations",
        ("RelationEdges", "ShardOptions", "HeteroGraphOptions"),
    ),
    "sharding._CAPI_GatherConcatenated": _E("gather_concatenated"),
    "sharding._CAPI_GroupRows": _E("group_rows_by_shard", result="GroupedRows"),
    "sharding._CAPI_ReportError": _E("report_error_to_ranks", ("ShardOptions",)),
    "sharding._CAPI_WithTransport": _E("Graph.with_transport"),
    "spmm._CAPI_Prepare": _E("Graph.prepare_spmm", is_homogeneous_only=True),
    "spmm._CAPI_Spmm": _E("spmm", ("SpmmOptions",)),
    "spmm._CAPI_SpmmBackward": _E(
        "spmm_backward", ("SpmmOptions", "SpmmGradientRequest"), "SpmmGradients"
    ),
    "tensor._CAPI_Align": _E("align_tensor"),
    "tensor._CAPI_Borrow": _E("borrow_tensor"),
    "tensor._CAPI_Copy": _E("copy_tensor"),
    "tensor._CAPI_Describe": _E("describe_tensor", result="TensorInfo"),
    "utils.filter._CAPI_DGLFilterCreateFromSet": _E("Filter()"),
    "utils.filter._CAPI_DGLFilterFindExcludedIndices": _E("Filter.find_excluded_indices"),
    "utils.filter._CAPI_DGLFilterFindIncludedIndices": _E("Filter.find_included_indices"),
}

#: The classes that own an object. A class of the table that is absent here has no summary.
HANDLES = {
    "Graph": ClassNames(
        "An immutable graph with one node type, in CSC format.",
        hetero_summary="An immutable graph with node types and relations.",
    ),
    "SampledEdges": ClassNames("The edges of one hop, whose columns can be fetched on demand."),
    "PendingBatch": ClassNames(
        "The deferred last hop of a `Batch`. `Batch::fetch_indices` completes it.",
        hetero_summary="The deferred last hop of a `HeteroBatch`.",
    ),
    "Filter": ClassNames("A set of IDs."),
    "FeatureTable": ClassNames("A host table with a GPU cache of some of its rows."),
    "QuantizedTable": ClassNames("A table of 8-bit or 4-bit rows, which are decoded when read."),
    "IdMap": ClassNames("Converts between nodes and the integer or string IDs of a user's data."),
    "IdEncoder": ClassNames("Converts columns of IDs to dense nodes, and creates their `IdMap`."),
    "WriteWatch": ClassNames("A detector of writes to a table."),
    "Event": ClassNames("The completion of asynchronous work."),
    "Epoch": ClassNames(
        "One running epoch of a `Loader`. Destroying its last copy stops its threads.",
        hetero_summary="One running epoch of a `HeteroLoader`.",
    ),
    "Loader": ClassNames(
        "A range of `LoadedBatch`. Each iteration runs the next epoch.",
        mixin="EpochIteration<{0}Loader, {0}Epoch, {0}LoadedBatch>",
        hetero_summary="A range of `HeteroLoadedBatch`. Each iteration runs the next epoch.",
    ),
    "NodeLoader": ClassNames(
        "Loads batches around seed nodes.",
        base="Loader",
        hetero_summary="Loads batches around seed nodes of one type.",
    ),
    "LinkLoader": ClassNames(
        "Loads batches around node pairs, with negatives, and without the pairs' own edges.",
        base="Loader",
        hetero_summary="Loads batches around node pairs of one relation.",
    ),
}

_EDGE_FIELDS = {"tensor": "indptr indices csc_positions original_edge_ids", "base": "edges"}
_TENSOR_FIELDS = {"list[int]": "shape", "string": "dtype device", "bool": "is_pinned"}

RESULTS = {
    "Hop": ClassNames(
        "One hop of a batch, in CSC format with local IDs, which index the batch's `nodes`.",
        base="SampledEdges",
        fields={**_EDGE_FIELDS, "int": "num_src num_dst"},
    ),
    "Neighbors": ClassNames(
        "One hop in CSC format, with a row for each seed and global IDs.",
        base="SampledEdges",
        fields=_EDGE_FIELDS,
    ),
    "Batch": ClassNames(
        "The sampled nodes, with the seeds first, and a hop for each fanout.",
        mixin="DeferredFetch<{0}Batch>",
        fields={
            "tensor | map": "nodes tree seed_index",
            "list[by_relation[Hop]]": "hops",
            "PendingBatch": "pending",
        },
    ),
    "LoadedBatch": ClassNames(
        "A batch from a loader, with its targets and their gathered rows.",
        base="Batch",
        fields={
            "tensor": "input_id src dst negatives labels",
            "int": "padding",
            "list[int] | map": "added_nodes",
            "list[by_relation[Hop]]": "hops",
            "by_relation[tensor]": "edge_index edge_ids",
            "map[tensor | map]": "features",
            "map[one_or_list[tensor | map]]": "edge_features",
        },
    ),
    "MostVisitedNodes": ClassNames("The nodes that each seed's random walks visit most often."),
    "FetchedSources": ClassNames(
        "The fields of a batch that sampling deferred.",
        fields={
            "tensor | map": "nodes tree indices",
            "int | map": "num_src",
            "by_relation[Hop]": "hop",
        },
    ),
    "ShardInfo": ClassNames("One rank's part of a sharded graph."),
    "GraphInfo": ClassNames(
        "A graph's sizes and device, and read-only views of its arrays.",
        fields={
            "int | map": "num_nodes num_edges",
            "string": "device",
            "bool": "is_pinned numbered",
            "list[int]": "inferred_node_types",
            "tensor": "indptr indices edge_ids weights times node_times",
            "list[string] | map": "relations",
        },
    ),
    "LoaderInfo": ClassNames(
        "A loader's batch count, device, warnings and timings.",
        fields={
            "int": "length",
            "string": "device",
            "list[string]": "warnings",
            "LoaderTimings": "timings",
        },
    ),
    "LoaderTimings": ClassNames(
        "The seconds that a loader spent in each stage.",
        fields={"int": "batches", "float": "choosing sampling gathering waiting"},
    ),
    "FeatureTableInfo": ClassNames(
        "A feature table's layout, device and cache statistics.",
        fields={**_TENSOR_FIELDS, "int": "cached_rows hits misses"},
    ),
    "QuantizedTableInfo": ClassNames(
        "A quantized table's encoded rows, and its decoded layout.", fields=_TENSOR_FIELDS
    ),
    "PaddedEdgeIds": ClassNames(
        "The edge IDs of a hop with static shapes.",
        fields={"tensor": "csc_positions original_edge_ids"},
    ),
    "Dataset": ClassNames("A stored graph and its tables, which map their files read-only."),
    "EncodedIds": ClassNames("The result of an `IdEncoder`."),
    "TensorInfo": ClassNames("A tensor's layout and device.", fields=_TENSOR_FIELDS),
    "SpmmGradients": ClassNames("The input gradients of `spmm`.", fields={"tensor": "x weights"}),
    "RootGradients": ClassNames(
        "The input gradient of `aggregate_with_root`.", fields={"tensor": "x"}
    ),
    "AttentionGradients": ClassNames(
        "The input gradients of `aggregate_with_attention`.", fields={"tensor": "x"}
    ),
    "SddmmGradients": ClassNames("The input gradients of `compute_sddmm`."),
    "EdgeSoftmaxGradients": ClassNames("The input gradient of `compute_edge_softmax`."),
    "MemoryStats": ClassNames(
        "Memory use, in bytes.", fields={"int": "host_cached gpu_cached pinned"}
    ),
    "Setting": ClassNames(
        "A process-wide setting.", fields={"string": "key variable summary", "any": "value"}
    ),
    "FunctionInfo": ClassNames(
        "An entry of the function table.", fields={"string": "name signature summary"}
    ),
}
