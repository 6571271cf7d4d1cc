"""graphfeed's exceptions. Each also derives from the matching built-in exception."""

from __future__ import annotations

#: A truncated message keeps this many characters at its start, and as many at its end.
_TRUNCATED_PART_LENGTH = 122
_ELLIPSIS = " ... "


class Error(Exception):
    """The base class of every exception that graphfeed raises.

    Args:
        message: The description. One of 250 characters or more is truncated in the middle.
    """

    def __init__(self, message: str = "") -> None:
        if len(message) > 2 * _TRUNCATED_PART_LENGTH + len(_ELLIPSIS):
            # The start names the parameter and the end states the rule. The middle is the value.
            prefix, suffix = message[:_TRUNCATED_PART_LENGTH], message[-_TRUNCATED_PART_LENGTH:]
            message = prefix + _ELLIPSIS + suffix
        super().__init__(message)


class BadValueError(Error, ValueError):
    """An argument has a valid type but an invalid value."""


class BadTypeError(Error, TypeError):
    """An argument has an invalid type or dtype."""


class OutOfRangeError(Error, IndexError):
    """A node ID, edge ID or row index is out of range."""


class OutOfMemoryError(Error, MemoryError):
    """An allocation failed, or the request exceeds a documented size limit."""


class ExecutionError(Error, RuntimeError):
    """The CUDA driver, the operating system or a registered function failed."""


class InternalError(Error, RuntimeError):
    """A bug in graphfeed."""
