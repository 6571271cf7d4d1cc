"""The negative sampling method of `Graph` and `HeteroGraph`."""

from __future__ import annotations

from typing import Any

from ._arguments import convert_random_seed, encode_type_key
from ._arrays import as_node_values, as_numeric_array, to_builtin
from ._frameworks import infer_context
from ._native import lookup_function
from .typing import Array, ArrayLike, Relation

_SAMPLE_NEGATIVES = lookup_function("sampling._CAPI_SampleNegatives")


class NegativeSamplingMethods:
    """A base class of `BaseGraph`."""

    __slots__ = ()

    _handle: Any

    def sample_negatives(
        self,
        src: ArrayLike,
        dst: ArrayLike | None = None,
        count: int = 1,
        *,
        relation: Relation | str | None = None,
        seed: int | None = None,
        strict: bool = True,
        seed_times: ArrayLike | None = None,
        weights: ArrayLike | None = None,
    ) -> Array:
        """Sample negative destinations for link prediction, independently of each other.

        Args:
            src: The source nodes.
            dst: The positive destination of each source.
            count: The number of negatives for each source.
            relation: The relation of the pairs, which a `HeteroGraph` requires.
            seed: The 64-bit random seed. None takes one from the operating system.
            strict: Whether to reject self-loops, edges of the graph and the positives
                `(src, dst)`, each in both directions.
            seed_times: A time for each source. No negative is later than it in the graph's
                `node_times`.
            weights: A non-negative weight for each node of the destination type, in proportion to
                which it is sampled. By default, the weights are equal.

        Returns:
            Node IDs, of shape `(*src.shape, count)`.

        Raises:
            OutOfRangeError: A node ID is not in the graph.
            BadTypeError: IDs or times are not integers.
            BadValueError: A source has no valid negative, or the graph was built without
                `num_nodes` and over a quarter of its IDs have no edge.

        Example:
            >>> import graphfeed as gf
            >>> graph = gf.Graph.from_edges(src=[1, 2, 3], dst=[0, 0, 2])
            >>> graph.sample_negatives([0], count=2).tolist()
            [[3, 3]]
        """
        # Options that have their default are omitted, to save packing time.
        options: dict[str, Any] = {}
        if dst is not None:
            options["dst"] = as_numeric_array(dst, "dst")
        if relation is not None:
            options["relation"] = encode_type_key(relation)
        if seed is not None:
            options["seed"] = convert_random_seed(seed)
        if strict is not True:
            options["strict"] = strict
        if seed_times is not None:
            options["seed_times"] = as_numeric_array(seed_times, "seed_times")
        if weights is not None:
            options["weights"] = as_node_values(weights, "weights")
        negatives: Array = infer_context((src, self, dst, seed_times, weights)).call_function(
            _SAMPLE_NEGATIVES,
            self._handle,
            as_numeric_array(src, "src"),
            to_builtin(count),
            options,
        )
        return negatives
