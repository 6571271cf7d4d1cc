"""Process-wide settings. Any thread may read or change them, also while operations run."""

from __future__ import annotations

from typing import Any

from ._native import call_function, lookup_function

__all__ = ["get", "list", "set"]

_GET = lookup_function("global_config._CAPI_Get")
_SET = lookup_function("global_config._CAPI_Set")
_LIST = lookup_function("global_config._CAPI_List")
_SET_LIBXSMM = lookup_function("global_config._CAPI_DGLConfigSetLibxsmm")
_GET_LIBXSMM = lookup_function("global_config._CAPI_DGLConfigGetLibxsmm")


def get(key: str) -> Any:
    """Read a setting.

    Args:
        key: The name of the setting, such as "threads".

    Returns:
        The value: a bool, an int or a str, depending on `key`.

    Raises:
        BadValueError: `key` is unknown.

    Example:
        >>> import graphfeed as gf
        >>> gf.config.get("threads") >= 1
        True
    """
    return call_function(_GET, key)


def set(key: str, value: bool | int | str) -> None:
    """Change a setting, with immediate effect.

    Args:
        key: The name of the setting, such as "threads".
        value: The new value.

    Raises:
        BadValueError: `key` is unknown, or `value` is outside its range.
        BadTypeError: `value` does not have the type of the setting.
    """
    call_function(_SET, key, value)


def list() -> dict[str, bool | int | str]:
    """Read all settings.

    Returns:
        The value of each key.
    """
    return {entry["key"]: entry["value"] for entry in call_function(_LIST)}


def use_libxsmm(flag: bool) -> None:
    """Set `spmm.tuned`. The function has DGL's name, but graphfeed does not use libxsmm.

    Args:
        flag: True selects the tuned CPU kernels of `spmm`, and False the reference implementation.

    Raises:
        BadTypeError: `flag` is not a bool.
    """
    call_function(_SET_LIBXSMM, flag)


def is_libxsmm_enabled() -> bool:
    """Read `spmm.tuned`. The function has DGL's name.

    Returns:
        Whether `spmm` uses its tuned CPU kernels.
    """
    return bool(call_function(_GET_LIBXSMM))
