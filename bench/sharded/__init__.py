"""Times loaders whose graph and features are divided among several ranks of one host."""
