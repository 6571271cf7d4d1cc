"""Adapters for the benchmarked libraries. Each is imported only where its library is installed.

A backend is a class with a method `prepare_<operation>(case)` for each `Case.operation` that it
implements. The method returns a `Trial`, or None if the backend does not support the case.
"""
