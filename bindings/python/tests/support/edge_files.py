"""Writes edge lists, and lists a graph's edges by their original IDs."""

import graphfeed as gf


def write_file(directory, contents, name="edges.csv"):
    path = directory / name
    path.write_bytes(contents if isinstance(contents, bytes) else contents.encode())
    return path


def list_edges(graph):
    """Return a tuple for each edge: its two IDs, then its weight and its time if it has them."""
    columns = [graph.id_map.decode_ids(nodes) for nodes in graph.to_edges()]
    attributes = graph.get_edge_weights(), graph.get_edge_times()
    columns += [values for values in attributes if values is not None]
    return list(zip(*(column.tolist() for column in columns), strict=True))


def read_text(directory, contents, **options):
    """Return `list_edges` of a file with these contents."""
    return list_edges(gf.read_graph(write_file(directory, contents), **options))
