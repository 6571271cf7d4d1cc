"""Runs the command line as `python -m graphfeed`."""

from ._command_line import main

if __name__ == "__main__":
    main()
