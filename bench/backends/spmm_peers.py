"""The SpMM peers: DGL with libxsmm, MKL, torch.sparse (cuSPARSE on a GPU), embedding_bag, PyG."""

from __future__ import annotations

from typing import Any

import torch

from .. import spmm_trials
from ..cases import Case
from ..trial import Trial


def _load_tensors(case: Case) -> list[Any]:
    if case.thread_count:
        torch.set_num_threads(case.thread_count)
    arrays = *spmm_trials.get_arrays(case), spmm_trials.get_features(case)
    return [torch.from_numpy(array).to(case.memory) for array in arrays]


def _create_csr_matrix(indptr: Any, indices: Any, x: Any) -> Any:
    shape = len(indptr) - 1, len(x)
    return torch.sparse_csr_tensor(indptr, indices, x.new_ones(len(indices)), shape)


class Dgl:
    def prepare_spmm(self, case: Case) -> Trial:
        import dgl

        indptr, indices, x = _load_tensors(case)
        dgl.utils.set_num_threads(case.thread_count)
        block = dgl.create_block(
            ("csc", (indptr, indices, [])), len(x), len(indptr) - 1, idtype=torch.int32
        ).formats("csc")
        aggregate = getattr(dgl.ops, f"copy_u_{case.reduce}")
        return spmm_trials.create_spmm_trial(case, lambda: aggregate(block, x))


class Mkl:
    def prepare_spmm(self, case: Case) -> Trial | None:
        import sparse_dot_mkl
        from scipy.sparse import csr_array

        if case.reduce != "sum":
            return None
        indptr, indices, x = (tensor.numpy() for tensor in _load_tensors(case))
        sparse_dot_mkl.mkl_set_num_threads(case.thread_count)
        ones = torch.ones(len(indices)).numpy()
        matrix = csr_array((ones, indices, indptr), (len(indptr) - 1, len(x)))
        return spmm_trials.create_spmm_trial(
            case, lambda: sparse_dot_mkl.dot_product_mkl(matrix, x)
        )


class TorchSparse:
    def prepare_spmm(self, case: Case) -> Trial:
        indptr, indices, x = _load_tensors(case)
        matrix = _create_csr_matrix(indptr, indices, x)
        if case.memory == "cuda":
            return spmm_trials.create_spmm_trial(case, lambda: matrix @ x)
        return spmm_trials.create_spmm_trial(case, lambda: torch.sparse.mm(matrix, x, case.reduce))

    def prepare_spmm_backward(self, case: Case) -> Trial:
        """Each call builds its matrix, as it would for a new hop."""
        indptr, indices, x = _load_tensors(case)

        def aggregate_mean(x: Any) -> Any:
            return _create_csr_matrix(indptr, indices, x) @ x / indptr.diff().clamp(min=1)[:, None]

        return spmm_trials.create_backward_trial(case, x, aggregate_mean)


class EmbeddingBag:
    def prepare_spmm(self, case: Case) -> Trial | None:
        if case.reduce == "max":
            return None  # Also computes the argmax, so it is far slower than other peers.
        indptr, indices, x = _load_tensors(case)
        return spmm_trials.create_spmm_trial(
            case,
            lambda: torch.nn.functional.embedding_bag(
                indices, x, indptr, mode=case.reduce, include_last_offset=True
            ),
        )


class Pyg:
    def prepare_spmm_backward(self, case: Case) -> Trial:
        from torch_geometric.nn import SimpleConv

        indptr, indices, x = _load_tensors(case)
        edges = torch.stack([indices, torch.repeat_interleave(indptr.diff())]).long()
        layer, size = SimpleConv("mean"), (len(x), len(indptr) - 1)
        return spmm_trials.create_backward_trial(
            case, x, lambda x: layer((x, None), edges, size=size)
        )
