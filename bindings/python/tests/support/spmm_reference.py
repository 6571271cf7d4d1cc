"""SpMM and its gradients as docs/spmm.md defines them, in NumPy.

NumPy has no bfloat16, so this module also converts to and from that type.
"""

import ctypes

import graphfeed as gf
import numpy as np

#: A row's edges are summed in chunks of this size, and then the chunk sums are added.
EDGE_CHUNK_SIZE = 256
DTYPES = ["float16", "bfloat16", "float32", "float64"]
REDUCTIONS = ["sum", "mean", "max", "min"]


def round_to_dtype(values, dtype):
    """Round `values` to `dtype`, and return them in its accumulator type (float32 or float64)."""
    if dtype != "bfloat16":
        return np.asarray(values).astype(dtype).astype("f8" if dtype == "float64" else "f4")
    bits = np.asarray(values, np.float32).view(np.uint32)
    return ((bits + 0x7FFF + (bits >> 16 & 1)) & 0xFFFF0000).view(np.float32)


class _BFloat16Exporter:
    """Exports an array of uint16 through DLPack with the type code of bfloat16."""

    #: The byte offset of `dtype.code` in a `DLTensor`.
    DTYPE_CODE_OFFSET = 20
    BFLOAT_CODE = 4

    def __init__(self, bits):
        self.bits = bits

    def __dlpack_device__(self):
        return self.bits.__dlpack_device__()

    def __dlpack__(self):
        capsule, argument_types = self.bits.__dlpack__(), (ctypes.py_object, ctypes.c_char_p)
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, *argument_types)(
            ("PyCapsule_GetPointer", ctypes.pythonapi)
        )
        address = get_pointer(capsule, b"dltensor") + self.DTYPE_CODE_OFFSET
        ctypes.c_uint8.from_address(address).value = self.BFLOAT_CODE
        return capsule


def encode_array(values, dtype):
    """Return `values` as an array of `dtype`: a `gf.Tensor` for bfloat16, otherwise NumPy's."""
    if dtype != "bfloat16":
        return np.asarray(values).astype(dtype)
    return gf.Tensor(
        _BFloat16Exporter((round_to_dtype(values, dtype).view(np.uint32) >> 16).astype(np.uint16))
    )


def decode_array(array):
    """Return a result on any device as a NumPy array of its accumulator type."""
    if str(array.dtype) != "bfloat16":
        return round_to_dtype(np.asarray(array), str(array.dtype))
    return np.asarray(gf.gather(array, np.arange(len(array)), dtype="float32"))


def _gather_messages(x, indices, weights):
    if weights is None:
        return x[indices]
    return x[indices] * weights.reshape(weights.shape + (1,) * (x.ndim - weights.ndim))


def compute_spmm(indptr, indices, x, weights=None, reduce="sum"):
    messages = _gather_messages(x, indices, weights)
    y = np.zeros((len(indptr) - 1, *x.shape[1:]), x.dtype)
    for row in np.flatnonzero(np.diff(indptr)):
        row_messages = messages[indptr[row] : indptr[row + 1]]
        if reduce in ("max", "min"):
            y[row] = getattr(row_messages, reduce)(0)
            continue
        # `cumsum` adds sequentially, whereas `sum` adds pairwise and rounds differently.
        chunk_sums = [
            row_messages[start : start + EDGE_CHUNK_SIZE].cumsum(0)[-1]
            for start in range(0, len(row_messages), EDGE_CHUNK_SIZE)
        ]
        y[row] = np.cumsum(chunk_sums, 0)[-1] / x.dtype.type(
            len(row_messages) if reduce == "mean" else 1
        )
    return y


def compute_spmm_gradients(indptr, indices, x, grad, weights=None, reduce="sum"):
    """Return the gradients of `x` and of `weights`. The second is None without `weights`."""
    messages = _gather_messages(x, indices, weights)
    message_grad = np.zeros(messages.shape)
    for row in np.flatnonzero(np.diff(indptr)):
        edge_range = slice(indptr[row], indptr[row + 1])
        if reduce in ("max", "min"):
            selected_edges = getattr(messages[edge_range], f"arg{reduce}")(0, keepdims=True)
            np.put_along_axis(message_grad[edge_range], selected_edges, grad[row], 0)
        else:
            message_grad[edge_range] = grad[row] / (
                len(messages[edge_range]) if reduce == "mean" else 1
            )
    x_grad = np.zeros(x.shape)
    np.add.at(x_grad, indices, _gather_messages(message_grad, slice(None), weights))
    if weights is None:
        return x_grad, None
    return x_grad, (message_grad * x[indices]).sum(tuple(range(weights.ndim, x.ndim)))
