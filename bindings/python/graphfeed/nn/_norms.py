"""The norms of a model, and their statistics on padded rows."""

from __future__ import annotations

import inspect
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import BatchNorm1d, Module, Parameter, functional
from torch.nn.modules.batchnorm import _BatchNorm, _NormBase
from torch.overrides import TorchFunctionMode

from ..errors import BadValueError
from ._components import normalize_name
from ._customization import is_unmodified

#: The norms whose output row depends only on the same input row.
#: torch has `RMSNorm` from 2.4.
_RMS_NORM = getattr(torch.nn, "RMSNorm", torch.nn.LayerNorm)
_ROW_WISE_NORMS = (torch.nn.Identity, torch.nn.LayerNorm, _RMS_NORM, torch.nn.GroupNorm)
_BATCH_NORM_OPTIONS = ("weight", "bias", "training", "momentum", "eps")


class GraphAssignment(NamedTuple):
    """The arguments `batch` and `batch_size` of PyG's norms."""

    graph_ids: Tensor
    graph_count: int | None


def _promote_to_float32(x: Tensor) -> Tensor:
    """Return `x` in a dtype in which a sum over its rows does not overflow."""
    return x.to(torch.promote_types(x.dtype, torch.float32))


def _count_rows(mask: Tensor) -> Tensor:
    return mask.sum().clamp(min=1)


def _compute_masked_mean(x: Tensor, mask: Tensor, row_count: Tensor) -> Tensor:
    return x.where(mask[:, None], 0).sum(0) / row_count


def _compute_graph_means(x: Tensor, graph_ids: Tensor, graph_count: int) -> Tensor:
    """Return a column with the mean of all values of each row's graph."""
    means = x.new_zeros(graph_count).scatter_reduce(
        0, graph_ids, x.mean(1), "mean", include_self=False
    )
    return means.index_select(0, graph_ids)[:, None]


def _compute_masked_batch_norm(
    mask: Tensor,
    x: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None,
    bias: Tensor | None,
    momentum: float | Tensor,
    eps: float,
) -> Tensor:
    """Return `functional.batch_norm` in training mode, with the statistics of the rows in `mask`.

    A single row has no variance, so it uses the running statistics and does not update them.
    """
    if x.ndim != 2 or len(x) != len(mask):
        raise BadValueError(
            f"a batch norm's input has shape {tuple(x.shape)}; to exclude padding, it needs a row "
            f"for each of {len(mask)} nodes"
        )
    values = _promote_to_float32(x)
    row_count = _count_rows(mask)
    mean = _compute_masked_mean(values, mask, row_count)
    has_variance = row_count > 1
    if running_mean is not None:
        mean = mean.where(has_variance, running_mean)
    centered = values - mean
    variance = _compute_masked_mean(centered.square(), mask, row_count)
    if running_mean is not None and running_var is not None:
        variance = variance.where(has_variance, running_var)
        with torch.no_grad():
            unbiased_variance = variance * row_count / (row_count - 1).clamp(min=1)
            running_mean.add_(momentum * (mean - running_mean))
            running_var.add_(momentum * (unbiased_variance - running_var))
    output = centered * (variance + eps).rsqrt()
    output = output if weight is None else output * weight
    return (output if bias is None else output + bias).to(x.dtype)


def _apply_masked_batch_norm(norm: BatchNorm1d, x: Tensor, mask: Tensor) -> Tensor:
    """Compute `norm(x)` without the call, which synchronizes if `momentum` is None."""
    statistics, momentum = (None, None), norm.momentum
    if norm.track_running_stats:
        statistics = norm.running_mean, norm.running_var
        batch_count = norm.num_batches_tracked.add_(mask.sum() > 1)
        momentum = 1 / batch_count.clamp(min=1) if momentum is None else momentum
    return _compute_masked_batch_norm(
        mask, x, *statistics, norm.weight, norm.bias, momentum, norm.eps
    )


class _MaskedBatchNormMode(TorchFunctionMode):  # type: ignore[misc]
    """Restricts the statistics of every `functional.batch_norm` call to the rows in `mask`."""

    def __init__(self, mask: Tensor) -> None:
        super().__init__()
        self.mask = mask

    def __torch_function__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        if function is functional.batch_norm:
            # The compiler passes the options by position, and eager mode passes them by name.
            options = dict(zip(_BATCH_NORM_OPTIONS, args[3:], strict=False))
            options.update(kwargs or {})
            if options.pop("training"):
                return _compute_masked_batch_norm(self.mask, *args[:3], **options)
        return function(*args, **(kwargs or {}))


class BatchNorm(Module):  # type: ignore[misc]
    """`torch.nn.BatchNorm1d`, under the `state_dict` keys that PyG gives it."""

    def __init__(
        self, in_channels: int, allow_single_element: bool = False, **options: Any
    ) -> None:
        # `apply_norm` always allows a single row, because a loader's last batch may have one seed.
        super().__init__()
        self.module = BatchNorm1d(in_channels, **options)
        if allow_single_element and not self.module.track_running_stats:
            raise BadValueError("allow_single_element is True, so track_running_stats must be True")

    def reset_parameters(self) -> None:
        self.module.reset_parameters()

    def forward(self, x: Tensor) -> Tensor:
        return self.module(x)


class LayerNorm(Module):  # type: ignore[misc]
    """Normalizes each row in the "node" mode, and all values of a graph in the "graph" mode."""

    def __init__(
        self, in_channels: int, eps: float = 1e-5, affine: bool = True, mode: str = "graph"
    ) -> None:
        super().__init__()
        if mode not in ("graph", "node"):
            raise BadValueError(f'norm_kwargs["mode"] is {mode!r}; it must be "graph" or "node"')
        self.eps, self.mode = eps, mode
        self.register_parameter("weight", Parameter(torch.ones(in_channels)) if affine else None)
        self.register_parameter("bias", Parameter(torch.zeros(in_channels)) if affine else None)

    def reset_parameters(self) -> None:
        if self.weight is not None:
            torch.nn.init.ones_(self.weight)
            torch.nn.init.zeros_(self.bias)

    def forward(
        self,
        x: Tensor,
        batch: Tensor | None = None,
        batch_size: int | None = None,
        mask: Tensor | None = None,
    ) -> Tensor:
        if self.mode == "node":
            return functional.layer_norm(x, x.shape[1:], self.weight, self.bias, self.eps)
        values = _promote_to_float32(x)
        # As in PyG, `eps` is added to the deviation without `batch`, and to the variance with it.
        if batch is None:
            mask = x.new_ones(len(x), dtype=torch.bool) if mask is None else mask
            row_count = _count_rows(mask)
            centered = values - _compute_masked_mean(values, mask, row_count).mean()
            variance = _compute_masked_mean(centered.square(), mask, row_count).mean()
            # The square root has no finite gradient at 0.
            deviation = variance.clamp(min=torch.finfo(values.dtype).tiny).sqrt() + self.eps
        else:
            graphs = batch.long(), int(batch.max()) + 1 if batch_size is None else batch_size
            centered = values - _compute_graph_means(values, *graphs)
            deviation = (_compute_graph_means(centered.square(), *graphs) + self.eps).sqrt()
        output = (centered / deviation).to(x.dtype)
        return output if self.weight is None else output * self.weight + self.bias


def create_norm(norm: str | Module | None, width: int, options: Mapping[str, Any] | None) -> Module:
    if not isinstance(norm, str):
        return torch.nn.Identity() if norm is None else norm
    norm_class = {"batch": BatchNorm, "layer": LayerNorm}.get(
        normalize_name(norm).removesuffix("norm")
    )
    if norm_class is None:
        raise BadValueError(f'norm is {norm!r}; it must be "batch_norm", "layer_norm" or a module')
    return norm_class(width, **(options or {}))


def _unwrap_norm(norm: Module) -> Any:
    """Return the module in graphfeed's or PyG's `BatchNorm`, and any other norm as it is."""
    return getattr(norm, "module", norm) if type(norm).__name__ == "BatchNorm" else norm


def is_row_wise(norm: Module) -> bool:
    """Return whether it is known that no output row of `norm` depends on other rows."""
    if isinstance(norm := _unwrap_norm(norm), _BatchNorm):
        return norm.running_mean is not None and not norm.training
    return isinstance(norm, _ROW_WISE_NORMS) or getattr(norm, "mode", None) == "node"


def list_cross_row_norms(module: Any) -> list[Module]:
    """Return the norms of torch, PyG or graphfeed in `module` that have statistics over rows."""
    if not isinstance(module, Module):
        return []
    if isinstance(module, (_NormBase, LayerNorm)) or type(module).__module__.startswith(
        "torch_geometric.nn.norm."
    ):
        return [] if is_row_wise(module) else [module]
    return [norm for child in module._modules.values() for norm in list_cross_row_norms(child)]


def create_padding_error(name: str, norm: Module) -> BadValueError:
    return BadValueError(
        f"{name} has a {type(_unwrap_norm(norm)).__name__}, whose statistics would include "
        "padding; create the loader with static_shapes=False, or use a norm of each row, such "
        "as torch.nn.LayerNorm"
    )


def apply_masked(name: str, module: Any, x: Tensor, mask: Tensor | None) -> Tensor:
    """Return `module(x)`, with the rows outside `mask` excluded from its norms' statistics."""
    return _call_with_mask(name, module, list_cross_row_norms(module), x, mask)


def _call_with_mask(
    name: str, module: Any, norms: list[Module], x: Tensor, mask: Tensor | None
) -> Tensor:
    if not norms or (mask is None and len(x) > 1):
        return module(x)
    for norm in norms:
        if type(_unwrap_norm(norm)).forward is not BatchNorm1d.forward:
            if mask is None:
                return module(x)
            raise create_padding_error(name, norm)
    mask = x.new_ones(len(x), dtype=torch.bool) if mask is None else mask
    inner_module = _unwrap_norm(module)
    if is_unmodified(inner_module, BatchNorm1d) and is_unmodified(module, type(module)):
        return _apply_masked_batch_norm(inner_module, x, mask)
    with _MaskedBatchNormMode(mask):
        return module(x)


def apply_norm(
    norm: Module, x: Tensor, mask: Tensor | None, graphs: GraphAssignment | None
) -> Tensor:
    """Apply `norm` to each of `graphs`, so that the rows outside `mask` affect no other row."""
    if is_row_wise(norm):
        return norm(x)
    if graphs is not None and "batch" in (names := inspect.signature(norm.forward).parameters):
        return norm(x, *graphs) if "batch_size" in names else norm(x, graphs.graph_ids)
    if isinstance(norm, LayerNorm):
        return norm(x, mask=mask)
    return _call_with_mask("norm", norm, [norm], x, mask)
