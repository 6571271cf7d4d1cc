"""The graph and the feature table that the loader tests share."""

import graphfeed as gf
import numpy as np

from support.graphs import generate_edges

NODE_COUNT = 300
SRC, DST = generate_edges(NODE_COUNT, 2000)
NODE_ID_FEATURES = np.arange(NODE_COUNT, dtype=np.float32)[:, None].repeat(3, 1)


def create_loader_graph(placement, **attributes):
    return placement.store_graph(gf.Graph.from_edges(SRC, DST, NODE_COUNT, **attributes))
