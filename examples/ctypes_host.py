"""Use the C ABI with ctypes alone. Usage: ctypes_host.py [PATH/libgraphfeed.so]"""

import ctypes as c
import sys
from typing import Any

NONE, BOOL, INT, FLOAT, STRING, TENSOR, LIST, MAP = range(8)


class Value(c.Structure):
    """GfValue. Its payload is an integer or an address; this program passes no floats."""

    _fields_ = (("tag", c.c_uint32), ("length", c.c_uint32), ("payload", c.c_int64))


class Entry(c.Structure):
    _fields_ = (("key", c.c_char_p), ("value", Value))


class Array(c.Structure):
    _fields_ = (
        *(("data", c.c_void_p), ("device", c.c_int32 * 2), ("ndim", c.c_int32)),
        *(("dtype", c.c_uint8 * 4), ("shape", c.POINTER(c.c_int64))),
        *(("strides", c.c_void_p), ("byte_offset", c.c_uint64)),
    )


library = c.CDLL(sys.argv[1] if len(sys.argv) > 1 else "libgraphfeed.so.1")
library.gf_last_error_message.restype = c.c_char_p
buffers: list[Any] = []  # Keeps the memory that values borrow alive.


def check_status(status: int) -> None:
    if status != 0:
        raise RuntimeError(library.gf_last_error_message().decode())


def pack_value(item: Any) -> Value:
    if isinstance(item, Value):
        return item
    if isinstance(item, int):
        return Value(BOOL if isinstance(item, bool) else INT, 0, item)
    if isinstance(item, str):
        buffers.append(c.create_string_buffer(item.encode()))
    elif isinstance(item, list):
        buffers.append((Value * len(item))(*map(pack_value, item)))
    else:
        entries = [Entry(key.encode(), pack_value(value)) for key, value in item.items()]
        buffers.append((Entry * len(item))(*entries))
    tag = STRING if isinstance(item, str) else LIST if isinstance(item, list) else MAP
    return Value(tag, 0 if tag == STRING else len(item), c.addressof(buffers[-1]))


def call_function(name: str, *args: Any) -> Value:
    """Return an owned result, which `gf_value_release` frees."""
    function, result, packed = c.c_void_p(), Value(), (Value * len(args))(*map(pack_value, args))
    check_status(library.gf_func_get(name.encode(), c.byref(function)))
    count = c.c_size_t(len(args))
    check_status(library.gf_func_call(function, None, packed, count, c.byref(result)))
    return result


def get_field(parent: Value, key: str) -> Any:
    entries = (Entry * parent.length).from_address(parent.payload)
    return next(entry.value for entry in entries if entry.key == key.encode())


def create_tensor(items: list[int]) -> Value:
    """Return a 1-D int32 tensor on the CPU."""
    buffers.append((c.c_int32 * len(items))(*items))
    shape, tensor = c.pointer(c.c_int64(len(items))), Value()
    array = Array(c.addressof(buffers[-1]), (1, 0), 1, (0, 32, 1, 0), shape)
    check_status(library.gf_tensor_wrap(c.byref(array), c.c_uint64(0), None, None, c.byref(tensor)))
    return tensor


def read_tensor(tensor: Value) -> list[int]:
    check_status(library.gf_tensor_describe(c.byref(tensor), c.byref(array := Array())))
    return list(c.cast(array.data, c.POINTER(c.c_int32))[: array.shape[0]])


graph = call_function("graph._CAPI_FromEdges", create_tensor([1, 2, 3]), create_tensor([0, 0, 2]))
seeds, table = create_tensor([0]), create_tensor([0, 10, 20, 30])
for options in {"seed": 7}, {"seed": 7, "exclude_edges": create_tensor([0])}:
    batch = call_function("sampling._CAPI_Sample", graph, seeds, [5, 5], options)
    rows = call_function("rows._CAPI_Gather", table, get_field(batch, "nodes"))
    print("nodes", read_tensor(get_field(batch, "nodes")), "rows", read_tensor(rows))
    library.gf_value_release(c.byref(batch))
    library.gf_value_release(c.byref(rows))

call_function("rows._CAPI_Scatter", table, create_tensor([3]), create_tensor([33]))
print("table", read_tensor(table))
for is_tuned in False, True:
    call_function("global_config._CAPI_Set", "spmm.tuned", is_tuned)
    print("spmm.tuned", bool(call_function("global_config._CAPI_Get", "spmm.tuned").payload))
