"""Graphs and feature tables for several ranks of torch.distributed. Every call is collective."""

from ._graph import ShardedGraph, ShardStatistics
from ._shared_graph import share_graph
from ._table import ShardedTable

__all__ = ["ShardStatistics", "ShardedGraph", "ShardedTable", "share_graph"]
