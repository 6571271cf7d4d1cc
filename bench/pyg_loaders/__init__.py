"""Compares `graphfeed.pyg` with the loaders of PyG."""
