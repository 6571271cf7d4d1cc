"""Two fuzzers: fuzz_calls.py checks error handling, and fuzz_reference.py checks results."""
