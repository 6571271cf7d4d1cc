"""Reads the edges of a PyG store from `edge_index`, `adj_t` or `adj`, and builds the latter two."""

from __future__ import annotations

from typing import Any

import torch

from ..errors import BadTypeError, BadValueError
from ._inputs import convert_edge_index

#: The attributes that hold edges as a sparse matrix, in PyG's order of precedence.
MATRIX_NAMES = ("adj", "adj_t")


def find_adjacency_name(store: Any) -> str | None:
    """Return the attribute of `store` that is sampled, or None if it has no edges."""
    return next((name for name in (*MATRIX_NAMES, "edge_index") if name in store._mapping), None)


def _list_entries(matrix: Any, path: str) -> tuple[torch.Tensor, torch.Tensor | None]:
    """Return the indices of shape (2, entries) and the values of a matrix, in storage order.

    That is the order in which PyG's layers pair the entries with the rows of `edge_attr`.
    """
    if not torch.is_tensor(matrix) and hasattr(matrix, "coo"):  # A `torch_sparse.SparseTensor`.
        rows, columns, values = matrix.coo()
        return torch.stack([rows, columns]), values
    if not torch.is_tensor(matrix) or matrix.layout is torch.strided:
        raise BadTypeError(f"{path} is a {type(matrix).__name__}; it must be a sparse matrix")
    if matrix.sparse_dim() != 2 or matrix.dim() != 2 + matrix.dense_dim():
        raise BadValueError(f"{path} has shape {tuple(matrix.shape)}; it needs two sparse axes")
    if matrix.layout is torch.sparse_csr:
        rows = torch.repeat_interleave(matrix.crow_indices().diff().long())
        return torch.stack([rows, matrix.col_indices().long()]), matrix.values()
    if matrix.layout is torch.sparse_csc:
        columns = torch.repeat_interleave(matrix.ccol_indices().diff().long())
        return torch.stack([matrix.row_indices().long(), columns]), matrix.values()
    entries = matrix.to_sparse_coo()
    if not (entries.is_coalesced() or entries.requires_grad):
        return entries._indices(), entries._values()
    # Only a coalesced tensor has differentiable values.
    entries = entries.coalesce()
    return entries.indices(), entries.values()


def _read_edges(store: Any, store_path: str, name: str) -> torch.Tensor:
    if name == "edge_index":
        return convert_edge_index(store[name], f"{store_path}.edge_index")
    indices, _ = _list_entries(store[name], f"{store_path}.{name}")
    return indices.flip(0) if name == "adj_t" else indices


def read_edge_index(store: Any, store_path: str) -> torch.Tensor:
    """Return the edges of `store` as int32 or int64 of shape (2, edges)."""
    name = find_adjacency_name(store)
    if name is None:
        return torch.empty((2, 0), dtype=torch.long)
    return _read_edges(store, store_path, name)


def check_edge_orders(store: Any, store_path: str, *, has_edge_attributes: bool) -> None:
    """Raise if per-edge values could follow two different lists of edges in `store`."""
    candidates = (*MATRIX_NAMES, "edge_index") if has_edge_attributes else MATRIX_NAMES
    names = [name for name in candidates if name in store._mapping]
    for name in names[1:]:
        first, other = (_read_edges(store, store_path, item) for item in (names[0], name))
        if not torch.equal(first, other.to(first)):
            raise BadValueError(
                f"{store_path}.{names[0]} and {name} have different edges or edge orders, so it is "
                "ambiguous which one the edges' values follow; delete the other"
            )


class MatrixSlicer:
    """Builds a batch's `adj_t` or `adj`, of the class and layout that the graph's has."""

    def __init__(self, name: str, matrix: Any) -> None:
        self._is_transposed, self._matrix = name == "adj_t", matrix
        _, self._values = _list_entries(matrix, name)
        self._is_column_major = getattr(matrix, "layout", None) is torch.sparse_csc
        #: The row of `edge_index` by which the entries are sorted first.
        self._major_axis = int(self._is_transposed != self._is_column_major)

    def argsort_edges(self, edge_index: torch.Tensor) -> torch.Tensor:
        """Return the matrix's order of the edges, which their attributes must follow."""
        major_ids, minor_ids = edge_index[self._major_axis], edge_index[1 - self._major_axis]
        return (major_ids.long() << 32 | minor_ids).argsort(stable=True)

    def build_matrix(
        self, edge_index: torch.Tensor, edge_ids: torch.Tensor | None, size: tuple[int, int]
    ) -> Any:
        """Return the matrix with an entry for each edge, in the order of `argsort_edges`.

        `size` counts the sources and the destinations.
        """
        matrix, values = self._matrix, self._values
        if self._is_transposed:
            edge_index, size = edge_index.flip(0), (size[1], size[0])
        if values is not None and edge_ids is not None:
            values = values[edge_ids.to(values.device)].to(edge_index.device)
        else:
            values = None
        rows, columns = edge_index
        if not torch.is_tensor(matrix):
            return type(matrix)(
                row=rows, col=columns, value=values, sparse_sizes=size, trust_data=True
            )
        if values is None:
            values = rows.new_ones(len(rows), dtype=matrix.dtype)
        options = {"size": (*size, *values.shape[1:]), "check_invariants": False}
        if matrix.layout is torch.sparse_coo:
            is_distinct = bool(edge_index.diff().any(0).all())
            return torch.sparse_coo_tensor(edge_index, values, is_coalesced=is_distinct, **options)
        major_axis = int(self._is_column_major)
        major_ids, minor_ids = edge_index[major_axis], edge_index[1 - major_axis]
        boundaries = torch.arange(size[major_axis] + 1, device=rows.device)
        offsets = torch.searchsorted(major_ids, boundaries)
        layout = torch.sparse_csc if self._is_column_major else torch.sparse_csr
        return torch.sparse_compressed_tensor(offsets, minor_ids, values, layout=layout, **options)
