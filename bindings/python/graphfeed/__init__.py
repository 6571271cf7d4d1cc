"""Mini-batches for graph neural networks: sampling, edge exclusion, feature rows and SpMM."""

from . import config
from .aggregation import (
    Gradients,
    aggregate_with_attention,
    compute_edge_softmax,
    compute_sddmm,
    spmm,
    spmm_backward,
    spmm_path,
)
from .config import is_libxsmm_enabled, use_libxsmm
from .dataset import Dataset, open_dataset, save_dataset
from .device import cuda_available, empty_cache, memory_stats
from .edge_files import read_graph
from .errors import (
    BadTypeError,
    BadValueError,
    Error,
    ExecutionError,
    InternalError,
    OutOfMemoryError,
    OutOfRangeError,
)
from .feature_table import FeatureTable
from .filter import Filter
from .functions import Function, describe_functions, get_function, list_functions, register_function
from .graph import Graph
from .hetero import HeteroGraph
from .id_map import IdMap
from .loaders import LinkLoader, LoadedBatch, NodeLoader, PaddedBatch, PaddedHop, Timings
from .quantization import QuantizedTable, quantize_table
from .rows import gather, pin, scatter
from .samples import Batch, Hop, Neighbors
from .tensor import Event, Tensor, record_stream
from .text_format import TextFormat

__version__ = "0.1.0"

__all__ = [
    "BadTypeError",
    "BadValueError",
    "Batch",
    "Dataset",
    "Error",
    "Event",
    "ExecutionError",
    "FeatureTable",
    "Filter",
    "Function",
    "Gradients",
    "Graph",
    "HeteroGraph",
    "Hop",
    "IdMap",
    "InternalError",
    "LinkLoader",
    "LoadedBatch",
    "Neighbors",
    "NodeLoader",
    "OutOfMemoryError",
    "OutOfRangeError",
    "PaddedBatch",
    "PaddedHop",
    "QuantizedTable",
    "Tensor",
    "TextFormat",
    "Timings",
    "aggregate_with_attention",
    "compute_edge_softmax",
    "compute_sddmm",
    "config",
    "cuda_available",
    "describe_functions",
    "empty_cache",
    "gather",
    "get_function",
    "is_libxsmm_enabled",
    "list_functions",
    "memory_stats",
    "open_dataset",
    "pin",
    "quantize_table",
    "read_graph",
    "record_stream",
    "register_function",
    "save_dataset",
    "scatter",
    "spmm",
    "spmm_backward",
    "spmm_path",
    "use_libxsmm",
]
