"""Code that several test directories share. Fixtures are in conftest.py."""
