"""Benchmarks of graphfeed and of peer libraries. `python -m bench --help` lists the options."""
