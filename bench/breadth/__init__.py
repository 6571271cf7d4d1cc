"""Times every operation on inputs that no code is tuned for, from C, typed C++ and Python."""
