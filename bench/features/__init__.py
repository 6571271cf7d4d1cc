"""Benchmarks of features beyond GPU memory. Each module runs with `python -m`."""
