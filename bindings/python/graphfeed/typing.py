"""The types that graphfeed's signatures use."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence, Set
from typing import TYPE_CHECKING, Any, Literal, Protocol, TypeAlias, TypeVar

import numpy as np

__all__ = [
    "Array",
    "ArrayLike",
    "ByType",
    "DTypeLike",
    "DeviceLike",
    "Expand",
    "Fanouts",
    "Method",
    "Pairs",
    "Reduce",
    "Relation",
    "StreamLike",
    "SubgraphType",
    "SupportsArray",
    "SupportsDLPack",
]

_Value = TypeVar("_Value")


class SupportsDLPack(Protocol):
    """A DLPack producer: a NumPy, torch, CuPy or JAX array, or a `Tensor`."""

    def __dlpack__(self) -> object: ...


class SupportsArray(Protocol):
    """An object that NumPy converts to an array, such as a pandas or Arrow column."""

    def __array__(self) -> np.ndarray[Any, Any]: ...


class TorchDevice(Protocol):
    """A `torch.device`, described without importing torch."""

    @property
    def type(self) -> str: ...


class TorchDType(Protocol):
    """A `torch.dtype`, described without importing torch."""

    @property
    def is_floating_point(self) -> bool: ...


class TorchStream(Protocol):
    """A `torch.cuda.Stream`, described without importing torch."""

    @property
    def cuda_stream(self) -> int: ...


class CupyStream(Protocol):
    """A `cupy.cuda.Stream`, described without importing CuPy."""

    @property
    def ptr(self) -> int: ...


if TYPE_CHECKING:
    _FrameworkArray: TypeAlias = Any
else:
    _FrameworkArray = object


class Array(_FrameworkArray):  # type: ignore[misc]
    """The static type of a result: a NumPy, torch, CuPy or JAX array, or a `Tensor`.

    The inputs of a call select the framework at run time. A type checker therefore checks the
    attributes that all frameworks share, and accepts the result wherever a framework's array is
    expected. Use this class in annotations only: no value is an instance of it.

    Attributes:
        shape: The size of each dimension.
    """

    shape: tuple[int, ...]

    if TYPE_CHECKING:

        def __len__(self) -> int: ...

        def __dlpack__(self) -> object: ...

        def __array__(self) -> np.ndarray[Any, Any]: ...


#: An array argument. A DLPack producer is used without a copy, and NumPy converts anything else.
ArrayLike: TypeAlias = (
    SupportsDLPack | SupportsArray | Sequence[Any] | Set[int] | Iterator[int] | int | float
)
#: Node pairs: `(src, dst)`, an array of shape (2, n) or (n, 2), or a DataFrame of two columns.
Pairs: TypeAlias = tuple[ArrayLike, ArrayLike] | ArrayLike
#: An edge type: (source node type, name, destination node type).
Relation: TypeAlias = tuple[str, str, str]
#: A dict for a `HeteroGraph`. A key is a node type, a `Relation`, or a relation's unique name.
ByType: TypeAlias = Mapping[Any, _Value]
#: The fanout of each hop: one list, a list for each relation, or a dict by relation for each hop.
Fanouts: TypeAlias = (
    Sequence[int] | SupportsDLPack | ByType[Sequence[int]] | Sequence[dict[Any, int]]
)
#: The sampling algorithm: independent rows, LABOR-0, or the most recent edges.
Method: TypeAlias = Literal["neighbor", "labor", "recent"]
#: The frontier of a hop: all nodes of the batch so far, or those that the previous hop added.
Expand: TypeAlias = Literal["all", "new"]
#: Which edges among its nodes a batch has.
SubgraphType: TypeAlias = Literal["directional", "bidirectional", "induced"]
#: The reduction of an SpMM.
Reduce: TypeAlias = Literal["sum", "mean", "max", "min"]
#: "cpu", "cuda", "cuda:N" or a `torch.device`.
DeviceLike: TypeAlias = str | TorchDevice
#: A dtype name such as "float32", or a NumPy or torch dtype.
DTypeLike: TypeAlias = str | type | np.dtype[Any] | TorchDType
#: A torch or CuPy stream, or a `CUstream` handle.
StreamLike: TypeAlias = int | TorchStream | CupyStream
