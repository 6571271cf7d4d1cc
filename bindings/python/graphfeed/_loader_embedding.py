"""Gives a loader's batches the output of an `Embedding`. This module imports torch."""

from __future__ import annotations

from typing import Any

import torch

from ._batch_rows import TableKey, count_unpadded_rows, list_row_indices, list_row_slots
from ._grad_mode import needs_grad
from ._torch_tensors import as_torch, as_torch_index


class LoaderEmbedding:
    """An `Embedding` among a loader's tables.

    The library gathers its weight, unless a hook, an override or a parametrization changes its
    output. The module is then called for each batch.
    """

    def __init__(self, module: Any, table_key: TableKey) -> None:
        self._module, self._table_key = module, table_key
        self._weight: torch.Tensor | None = module._get_loader_table()

    def create_table(self) -> torch.Tensor:
        """Return the weight, or else a placeholder with its device and row count."""
        if self._weight is not None:
            return self._weight
        return self._module.weight.new_zeros((self._module.num_embeddings, 1), dtype=torch.uint8)

    def is_outdated(self) -> bool:
        return self._module._get_loader_table() is not self._weight

    def _compute_rows(self, index: torch.Tensor, gathered: torch.Tensor) -> torch.Tensor:
        if self._weight is None:
            return self._module(index).to(gathered.device)
        return self._module._attach_gradient(index, gathered.detach)

    def complete_rows(self, batch: Any) -> None:
        """Replace each array that the library gathered with the module's differentiable output."""
        if self._weight is not None and not needs_grad(self._weight):
            return
        table_key = self._table_key
        slots, indices = list_row_slots(table_key, batch), list_row_indices(table_key, batch)
        row_counts = None if batch.seed_mask is None else count_unpadded_rows(table_key, batch)
        for position, (container, key) in enumerate(slots):
            index, gathered = as_torch_index(indices[position]), as_torch(container[key])
            if row_counts is None or row_counts[position]:
                container[key] = self._compute_rows(index, gathered)
                continue
            # Padding alone has the ID 0, whose row Adam would update even for a zero gradient.
            with torch.no_grad():
                padding = self._compute_rows(index, gathered)
            container[key] = torch.cat([self._compute_rows(index[:0], gathered[:0]), padding])
