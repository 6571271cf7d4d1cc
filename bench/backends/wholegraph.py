"""WholeGraph's tensors, embeddings and sampler, on one GPU.

A `location` is "cuda", or "cpu" for pinned memory. WholeGraph frees nothing by itself, so each
function here attaches a finalizer to its result.
"""

from __future__ import annotations

import collections
import copy
import functools
import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import torch

from .wholegraph_allocator import import_wholegraph, install_allocator

PREFETCH_DEPTH = 3


class Session(NamedTuple):
    library: Any
    communicator: Any
    append_unique: Callable[..., Any]


@functools.cache
def get_session() -> Session:
    library = import_wholegraph()
    import pylibwholegraph.binding.wholememory_binding as binding
    from pylibwholegraph.torch.graph_ops import append_unique

    try:
        install_allocator()
        print("(WholeGraph uses its C++ allocator)")
    except ImportError as error:
        print(f"(WholeGraph uses its slower Python allocator: {error})")
    library.init(0, 1, 0, 1, "warn")
    communicator = binding.create_communicator(binding.create_unique_id(), 0, 1)
    return Session(library, library.WholeMemoryCommunicator(communicator), append_unique)


def _attach_finalizer(wrapper: Any, destroy: Callable[[Any], None]) -> Any:
    weakref.finalize(wrapper, destroy, copy.copy(wrapper)).atexit = False
    return wrapper


def allocate_tensor(shape: Sequence[int], dtype: Any, location: str) -> Any:
    library, communicator, _ = get_session()
    tensor = library.create_wholememory_tensor(
        communicator, "continuous", location, list(shape), dtype, None
    )
    return _attach_finalizer(tensor, library.destroy_wholememory_tensor)


def copy_array(array: Any, location: str) -> Any:
    source = torch.as_tensor(array)
    tensor = allocate_tensor(source.shape, source.dtype, location)
    tensor.get_local_tensor(host_view=location == "cpu")[0].copy_(source)
    return tensor


def create_graph(indptr: Any, indices: Any, location: str = "cuda", weights: Any = None) -> Any:
    """`indptr` is on the GPU in either `location`, as in a pinned graph of graphfeed."""
    graph = get_session().library.GraphStructure()
    graph.set_csr_graph(copy_array(indptr, "cuda"), copy_array(indices, location))
    if weights is not None:
        graph.set_edge_attribute("weight", copy_array(weights, location))
    return graph


def create_embedding(rows: torch.Tensor, location: str, cache_ratio: float = 0) -> Any:
    """Return an embedding with a copy of `rows`, of which a GPU cache holds `cache_ratio`."""
    library, communicator, _ = get_session()
    cache_policy = None
    if cache_ratio:
        cache_policy = library.create_wholememory_cache_policy(
            communicator, memory_type="continuous", ratio=cache_ratio
        )
    embedding = library.create_embedding(
        communicator,
        "continuous",
        location,
        rows.dtype,
        list(rows.shape),
        cache_policy=cache_policy,
    )
    embedding.get_embedding_tensor().get_local_tensor(host_view=location == "cpu")[0].copy_(rows)
    return _attach_finalizer(embedding, library.destroy_embedding)


def create_module(embedding: Any) -> Any:
    return get_session().library.WholeMemoryEmbeddingModule(embedding)


def create_adam(embedding: Any) -> Any:
    """The library's own factory needs a process group of torch.distributed."""
    library, communicator, _ = get_session()
    from pylibwholegraph.torch.utils import str_to_wmb_wholememory_optimizer_type

    optimizer = library.WholeMemoryOptimizer(communicator)
    optimizer.wmb_opt.create_optimizer(str_to_wmb_wholememory_optimizer_type("adam"), {})
    optimizer.add_embedding(embedding)
    return optimizer


class SampledHop(NamedTuple):
    #: The nodes after the hop.
    nodes: Any
    indptr: Any
    #: The local ID of each edge's source.
    indices: Any
    #: The optional outputs of the sampler: each edge's row, its ID, or both.
    edge_arrays: list[Any]


def sample_hops(
    graph: Any, nodes: Any, fanouts: Sequence[int], **outputs: bool
) -> list[SampledHop]:
    """Use the one-hop sampler, which is faster than the multi-hop call that wraps it.

    `outputs` has `need_center_local_output` or `need_edge_output`. The sample is weighted if
    `graph` has weights.
    """
    sample_hop = graph.unweighted_sample_without_replacement_one_hop
    if graph.edge_attributes:
        sample_hop = functools.partial(graph.weighted_sample_without_replacement_one_hop, "weight")
    append_unique, hops = get_session().append_unique, []
    for fanout in fanouts:
        indptr, sources, *edge_arrays = sample_hop(nodes, fanout, **outputs)
        nodes, indices = append_unique(nodes, sources, need_neighbor_raw_to_unique=True)
        hops.append(SampledHop(nodes, indptr, indices, edge_arrays))
    return hops


def sample_nodes(graph: Any, nodes: Any, fanouts: Sequence[int]) -> Any:
    return sample_hops(graph, nodes, fanouts)[-1].nodes


@functools.cache
def _get_prefetch_stream() -> Any:
    return torch.cuda.Stream()


def prefetch_tensors(
    produce: Callable[[Any], list[Any]], inputs: Iterable[Any]
) -> Iterator[list[Any]]:
    """Yield `produce(input)` for each input, computed ahead on another thread and stream."""
    stream, consumer_stream = _get_prefetch_stream(), torch.cuda.current_stream()
    stream.wait_stream(consumer_stream)
    pending: collections.deque[Future[Any]] = collections.deque()

    def take_result() -> list[Any]:
        tensors, event = pending.popleft().result()
        consumer_stream.wait_event(event)
        for tensor in tensors:
            tensor.record_stream(consumer_stream)
        return list(tensors)

    with ThreadPoolExecutor(1, initializer=torch.cuda.set_stream, initargs=(stream,)) as pool:
        for value in inputs:
            pending.append(
                pool.submit(lambda value: (produce(value), stream.record_event()), value)
            )
            if len(pending) > PREFETCH_DEPTH:
                yield take_result()
        while pending:
            yield take_result()
