"""The random walk methods of `Graph` and `HeteroGraph`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ._arguments import convert_by_type, convert_random_seed, encode_type_key
from ._arrays import as_numeric_array, to_builtin
from ._frameworks import infer_context
from ._native import lookup_function
from .errors import BadTypeError
from .typing import Array, ArrayLike, ByType, Relation

_SAMPLE_RANDOM_WALKS = lookup_function("sampling._CAPI_SampleRandomWalks")
_SAMPLE_MOST_VISITED = lookup_function("sampling._CAPI_SampleMostVisited")


class RandomWalkMethods:
    """A base class of `BaseGraph`."""

    __slots__ = ()

    _handle: Any

    def _call_walker(
        self, function: int, seeds: Any, size: int, metapath: Any, seed: Any, **options: Any
    ) -> Any:
        if metapath is not None and not isinstance(metapath, (list, tuple)):
            raise BadTypeError(f"metapath is {metapath!r}; it must be a list of relations")
        context_inputs: list[Any] = []
        seeds = convert_by_type(seeds, "seeds", as_numeric_array, context_inputs)
        options = {name: to_builtin(value) for name, value in options.items()}
        options["metapath"] = None if metapath is None else list(map(encode_type_key, metapath))
        options["seed"] = convert_random_seed(seed)
        context = infer_context([*context_inputs, self])
        return context.call_function(function, self._handle, seeds, to_builtin(size), options)

    def sample_random_walks(
        self,
        seeds: ArrayLike | ByType[ArrayLike],
        length: int,
        p: float = 1,
        q: float = 1,
        *,
        weighted: bool = False,
        metapath: Sequence[Relation | str] | None = None,
        restart_probability: float = 0,
        seed: int | None = None,
        temporal: bool = True,
    ) -> Array:
        """Sample a random walk along out-edges from each seed.

        The same arguments and `seed` give the same bytes on every device and at any thread count.

        Args:
            seeds: The start nodes, in any shape. They may repeat, and each has its own walk.
            length: The number of steps.
            p: node2vec's return parameter, which divides the weight of an edge back.
            q: node2vec's in-out parameter, which divides the weight of an edge to any other node
                that has no edge to the previous node.
            weighted: Whether to follow edges in proportion to the graph's `weights`.
            metapath: For a `HeteroGraph`, the relations to follow, cyclically. The seeds have the
                source type of the first.
            restart_probability: The probability that a step goes to the seed instead. With a
                metapath, it applies to the steps of the last relation.
            seed: The 64-bit random seed. None takes one from the operating system.
            temporal: False allows walks on a graph that has times, which they ignore.

        Returns:
            Node IDs, of shape `(*seeds.shape, length + 1)`. A walk starts with its seed, and is -1
            after a node without out-edges.

        Raises:
            OutOfRangeError: A seed is not in the graph.
            BadTypeError: The seeds are not integers.
            BadValueError: `p` or `q` is not positive, consecutive relations of `metapath` do not
                share a node type, or `weighted` is set and the graph has no weights.

        Example:
            >>> import graphfeed as gf
            >>> graph = gf.Graph.from_edges(src=[0, 1], dst=[1, 2])
            >>> graph.sample_random_walks([0, 1], 3).tolist()
            [[0, 1, 2, -1], [1, 2, -1, -1]]
        """
        walks: Array = self._call_walker(
            _SAMPLE_RANDOM_WALKS,
            seeds,
            length,
            metapath,
            seed,
            p=p,
            q=q,
            weighted=weighted,
            restart_probability=restart_probability,
            temporal=temporal,
        )
        return walks

    def sample_most_visited(
        self,
        seeds: ArrayLike | ByType[ArrayLike],
        count: int,
        *,
        walk_count: int = 10,
        traversal_count: int = 2,
        stop_probability: float = 0.5,
        weighted: bool = False,
        metapath: Sequence[Relation | str] | None = None,
        seed: int | None = None,
        temporal: bool = True,
    ) -> tuple[Array, Array]:
        """Find the nodes that short random walks from each seed visit most often, as in PinSAGE.

        A traversal is one step, or all the steps of `metapath`, and visits the node where it ends.
        That node may be the seed.

        Args:
            seeds: The start nodes, in any shape.
            count: The number of nodes for each seed.
            walk_count: The number of walks from each seed.
            traversal_count: The maximum number of traversals in a walk.
            stop_probability: The probability that a walk ends after a traversal.
            metapath: For a `HeteroGraph`, relations that lead from the seeds' type back to it.
            weighted, seed, temporal: As in `sample_random_walks`.

        Returns:
            The nodes and their visit counts, each of shape `(*seeds.shape, count)`. The order is by
            descending count and then by ID. Missing nodes are -1, with a count of 0.

        Raises:
            OutOfRangeError, BadTypeError, BadValueError: As for `sample_random_walks`.

        Example:
            >>> import graphfeed as gf
            >>> graph = gf.Graph.from_edges(src=[0, 1], dst=[1, 2])
            >>> nodes, visit_counts = graph.sample_most_visited([0], 3, stop_probability=0)
            >>> nodes.tolist(), visit_counts.tolist()
            ([[1, 2, -1]], [[10, 10, 0]])
        """
        result = self._call_walker(
            _SAMPLE_MOST_VISITED,
            seeds,
            count,
            metapath,
            seed,
            walk_count=walk_count,
            traversal_count=traversal_count,
            stop_probability=stop_probability,
            weighted=weighted,
            temporal=temporal,
        )
        return result["nodes"], result["visit_counts"]
