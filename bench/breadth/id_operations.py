"""The operations on sets of IDs, ID maps and stored datasets, and the creation of loaders."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from functools import partial
from typing import Any

import graphfeed as gf
import numpy as np

from ..data import Array
from .inputs import FANOUTS, Inputs, Operation


def _encode_strings(strings: list[str]) -> tuple[Array, Array]:
    offsets = np.cumsum([0, *map(len, strings)])
    return offsets, np.frombuffer("".join(strings).encode(), np.uint8)


def list_id_lookups(inputs: Inputs) -> Iterator[Operation]:
    """The unit is an ID that is inserted or looked up."""
    index, id_count = inputs.index, len(inputs.index)
    id_filter, pairs = gf.Filter(index), (inputs.src[:id_count], index)
    call: tuple[Any, ...] = "utils.filter._CAPI_DGLFilterCreateFromSet", index
    yield Operation("Filter", call, partial(gf.Filter, index), id_count)
    call = "utils.filter._CAPI_DGLFilterFindExcludedIndices", id_filter, pairs[0]
    yield Operation(
        "find_excluded_indices", call, partial(id_filter.find_excluded_indices, pairs[0]), id_count
    )
    graph = inputs.graph
    call = "loader._CAPI_CreateNodeLoader", graph, index, FANOUTS
    yield Operation("NodeLoader", call, partial(gf.NodeLoader, graph, index, FANOUTS), id_count)
    call = "loader._CAPI_CreateLinkLoader", graph, pairs, FANOUTS, {}, {"negatives": 1}
    yield Operation("LinkLoader", call, partial(gf.LinkLoader, graph, pairs, FANOUTS), 2 * id_count)
    if inputs.device != "cpu":
        return
    rng = np.random.default_rng(9)
    integers, order = rng.permutation(id_count) * 1_000_003 + 17, rng.permutation(id_count)
    strings = [f"customer/{value}" for value in integers.tolist()]
    shuffled_strings = [strings[position] for position in order]
    requests: dict[str, tuple[Any, Any, Any]] = {
        "integers": (integers, integers[order], np.asarray),
        "strings": (strings, shuffled_strings, _encode_strings),
    }
    for name, (ids, queries, encode) in requests.items():
        call, id_map = ("dataset._CAPI_CreateIdMap", encode(ids)), gf.IdMap(ids)
        yield Operation(f"IdMap, {name}", call, partial(gf.IdMap, ids), id_count)
        call = "dataset._CAPI_FindNodes", gf.get_function(call[0])(call[1]), encode(queries)
        yield Operation(f"encode_ids, {name}", call, partial(id_map.encode_ids, queries), id_count)
        yield Operation(f"decode_ids, {name}", (), partial(id_map.decode_ids, order), id_count)


def list_dataset_files(inputs: Inputs) -> Iterator[Operation]:
    """The unit is a byte of the arrays that are written or verified."""
    if inputs.device != "cpu":
        return
    graph, features = inputs.graph, {"x": inputs.x}
    graph_bytes = 8 * graph.num_nodes + 16 * graph.num_edges
    with tempfile.TemporaryDirectory() as directory:
        path = f"{directory}/dataset"
        save = partial(gf.save_dataset, path, graph, features=features)
        call: tuple[Any, ...] = "dataset._CAPI_Save", path, graph, {"features": features}
        save()
        yield Operation("save_dataset", call, save, graph_bytes + inputs.x.nbytes)
        for verify in (False, True):
            yield Operation(
                "open_dataset" + ", verify" * verify,
                ("dataset._CAPI_Open", path, {"verify": verify}),
                partial(gf.open_dataset, path, verify=verify),
                graph_bytes + verify * inputs.x.nbytes,
            )
