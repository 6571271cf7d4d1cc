"""Runs the ranks of a sharded graph as threads, with an in-memory all-to-all."""

import threading
from concurrent.futures import ThreadPoolExecutor

import graphfeed as gf
import numpy as np
from graphfeed._frameworks import NUMPY_CONTEXT
from graphfeed.hetero import convert_relations

BARRIER_TIMEOUT_SECONDS = 60


class MemoryTransport:
    def __init__(self, world_size):
        self.world_size, self.call_count = world_size, 0
        self._parts = [None] * world_size
        self._barrier = threading.Barrier(world_size, timeout=BARRIER_TIMEOUT_SECONDS)

    def bind_rank(self, rank):
        def run_all_to_all(sent, send_counts, received, receive_counts):
            self.call_count += rank == 0
            self._parts[rank] = np.split(sent, np.cumsum(send_counts)[:-1])
            self._barrier.wait()
            parts = [parts[rank] for parts in self._parts]
            assert list(map(len, parts)) == receive_counts
            received[:] = np.concatenate(parts)
            self._barrier.wait()

        return run_all_to_all


def run_ranks(function, arguments):
    """Call `function(rank, argument)` in a thread for each. Return the results or exceptions."""
    with ThreadPoolExecutor(len(arguments)) as executor:
        futures = [executor.submit(function, *item) for item in enumerate(arguments)]
    return [future.exception() or future.result() for future in futures]


def raise_errors(results):
    for result in results:
        if isinstance(result, BaseException):
            raise result
    return results


def call_constructor(transport, rank, name, leading, trailing=(), node_ranks=None):
    """Call `sharding._CAPI_<name>`, and wrap the result in the class of a whole graph."""
    sharding = {"rank": rank, "world_size": transport.world_size, "node_ranks": node_ranks}
    function = gf.get_function(f"sharding._CAPI_{name}")
    handle = function(*leading, transport.bind_rank(rank), sharding, *trailing)
    is_typed = gf.get_function("graph._CAPI_Describe")(handle)["relations"] is not None
    graph_class = gf.HeteroGraph if is_typed else gf.Graph
    return graph_class.__new__(graph_class)._init_from_handle(handle, NUMPY_CONTEXT)


def choose_slices(rng, length, world_size):
    """Return a slice for each rank. Some are empty."""
    inner = rng.integers(-length // 4 - 1, length + 1, world_size - 1).clip(0)
    bounds = [0, *sorted(inner), length]
    return [slice(*bounds[rank : rank + 2]) for rank in range(world_size)]


def shard_edges(rng, transport, src, dst, node_count, node_ranks=None, **attributes):
    """Return each rank's graph, for the arguments of `Graph.from_edges`."""

    def create_graph(rank, edges):
        options = {
            name: values if name == "node_times" else values[edges]
            for name, values in attributes.items()
            # A rank without edges may omit their attributes.
            if name == "node_times" or len(src[edges]) or rank == 0
        }
        leading = src[edges], dst[edges], node_count
        return call_constructor(transport, rank, "FromEdges", leading, [options], node_ranks)

    return raise_errors(run_ranks(create_graph, choose_slices(rng, len(src), transport.world_size)))


def shard_relations(rng, transport, edges, num_nodes, node_ranks=None, **options):
    """Return each rank's graph, for the arguments of `HeteroGraph`."""
    slices = {
        relation: choose_slices(rng, len(src), transport.world_size)
        for relation, (src, _) in edges.items()
    }

    def create_graph(rank, _):
        def slice_values(arrays):
            return {key: values[slices[key][rank]] for key, values in arrays.items()}

        relations, graph_options, _ = convert_relations(
            {key: [ids[slices[key][rank]] for ids in pairs] for key, pairs in edges.items()},
            num_nodes,
            reverse=options.get("reverse"),
            weights=slice_values(options.get("weights", {})),
            times=slice_values(options.get("times", {})),
            node_times=options.get("node_times"),
        )
        return call_constructor(
            transport, rank, "FromRelations", [relations], [graph_options], node_ranks
        )

    return raise_errors(run_ranks(create_graph, range(transport.world_size)))
