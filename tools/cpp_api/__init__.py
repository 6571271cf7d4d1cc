"""The generator of the typed C++ interface. tools/generate_cpp_api.py runs it."""
