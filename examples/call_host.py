"""Call the C++ function that python_host.cpp registers. Usage: python_host call_host.py"""

import graphfeed as gf
import numpy as np

count_reachable_nodes = gf.get_function("host.CountReachableNodes")
graph, seeds = gf.Graph.from_edges(src=[1, 2, 3], dst=[0, 0, 2]), np.array([0])
print("reachable nodes", count_reachable_nodes(graph, seeds, 2).tolist())
try:
    count_reachable_nodes(graph, seeds, 0)
except gf.BadValueError as error:
    print("error:", error)
