"""Runs callbacks around C functions of NumPy and torch, with the trampolines of `call_hooks.rs`."""

from __future__ import annotations

import ctypes
import sys
import types
from collections.abc import Callable, Iterable
from typing import Any

from ._native import register_call_hook
from ._shared_guard import ReleaseFunction
from ._storage_layout import POINTER_BYTES, read_word

Callback = Callable[[Any, Any], None]

_METH_VARARGS = 1
#: The offset of `tp_vectorcall_offset` in a type.
_VECTORCALL_FIELD_OFFSET = object.__basicsize__ + 5 * POINTER_BYTES
#: The offset of the pointer to the `PyMethodDef`, by the class of a callable.
_DEFINITION_OFFSETS = {
    types.BuiltinFunctionType: object.__basicsize__,
    types.MethodDescriptorType: object.__basicsize__ + 3 * POINTER_BYTES,
}


class CallHook:
    """A function pointer at `field_address`, which `install_hooks` redirects.

    Each callback receives the method's `self` or else the callable. `before` also receives the
    tuple of positional arguments, and `after` the result. If one raises, so does the call.
    """

    def __init__(self, field_address: int, before: Callback | None, after: Callback | None) -> None:
        torch = sys.modules.get("torch")
        callbacks = before, after, torch and torch._C._dynamo.eval_frame.set_eval_frame
        self.field = ctypes.c_size_t.from_address(field_address)
        self.trampoline = register_call_hook(field_address, self.field.value, callbacks)


def hook_method(
    method: Any, *, before: Callback | None = None, after: Callback | None = None
) -> CallHook:
    """Hook the C function of a method, which its bound methods share."""
    definition = read_word(id(method) + _DEFINITION_OFFSETS[type(method)])
    takes_tuple = ctypes.c_int.from_address(definition + 2 * POINTER_BYTES).value & _METH_VARARGS
    return CallHook(definition + POINTER_BYTES, before if takes_tuple else None, after)


def hook_callable(function: Any, *, after: Callback) -> CallHook:
    """Hook a builtin function or a class. Unlike `hook_method`, this keeps a function's hash."""
    offset = read_word(id(type(function)) + _VECTORCALL_FIELD_OFFSET)
    return CallHook(id(function) + offset, None, after)


def install_hooks(hooks: Iterable[CallHook]) -> ReleaseFunction:
    """Activate `hooks` until the returned function is called."""
    originals = [(hook.field, hook.field.value) for hook in hooks]
    for hook in hooks:
        hook.field.value = hook.trampoline

    def uninstall() -> None:
        for field, original in originals:
            field.value = original

    return uninstall
