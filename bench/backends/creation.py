"""Creates a loader or a `FeatureTable` from arrays on the GPU."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import graphfeed as gf
import numpy as np

from .. import data
from ..breadth.inputs import FANOUTS, FEATURE_WIDTH, SIZES
from ..cases import Case
from ..trial import Trial, check_output, to_numpy

NODE_COUNT, EDGE_COUNT, _ = SIZES["large"]


def create_creation_trial(case: Case, convert: Callable[[data.Array], Any]) -> Trial:
    """`case.variant` names the class. A loader has `case.id_count` targets."""
    src, dst = map(convert, data.generate_skewed_edges(NODE_COUNT, EDGE_COUNT))
    graph, pairs = (
        gf.Graph.from_edges(src, dst, NODE_COUNT),
        (src[: case.id_count], dst[: case.id_count]),
    )
    if case.variant == "FeatureTable":
        table = gf.pin(data.generate_uniform((NODE_COUNT, FEATURE_WIDTH), seed=9))

        def create_table(input_index: int) -> gf.FeatureTable:
            cached_table = gf.FeatureTable(table, table.nbytes // 4, graph=graph)
            # The first gather loads the cache.
            gf.gather(cached_table, src[:1])
            return cached_table

        return Trial(
            create_table,
            lambda cached_table: check_output(
                to_numpy(gf.gather(cached_table, src[:1000])) == table[to_numpy(src[:1000])],
                "gathered rows equal the table's",
            ),
        )

    def create_loader(input_index: int) -> Any:
        if case.variant == "NodeLoader":
            return gf.NodeLoader(graph, pairs[1], FANOUTS)
        return gf.LinkLoader(graph, pairs, FANOUTS, negatives=1)

    def check_first_batch(loader: Any) -> None:
        batch = next(iter(loader))
        check_output(
            np.isin(to_numpy(pairs[1])[to_numpy(batch.input_id)], to_numpy(batch.nodes)),
            "the first batch has its targets",
        )

    return Trial(create_loader, check_first_batch)
