"""Models that stack layers of one kind."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor
from torch.nn import Module

from ..errors import BadValueError
from ._base_model import BaseModel, ModelOptions
from ._linear import validate_count
from .gat_conv import GATConv
from .sage_conv import SAGEConv


def _select_model_options(arguments: Mapping[str, Any]) -> ModelOptions:
    """Return the options that all models have, from a constructor's `locals()`."""
    return ModelOptions(*(arguments[name] for name in ModelOptions._fields))


class GraphSAGE(BaseModel):
    """A stack of `SAGEConv` layers.

    Args:
        in_channels: The width of the input. -1 infers it from the first input.
        hidden_channels: The width between the layers.
        num_layers: The number of layers.
        out_channels: The width of the output. None means `hidden_channels`.
        dropout: The dropout probability between the layers.
        act: The activation: a name such as "relu", a function, or None.
        act_first: Whether the activation precedes the norm.
        act_kwargs: The arguments of a named activation.
        norm: "batch_norm", "layer_norm", a module to copy for each layer, or None.
        norm_kwargs: The arguments of a named norm.
        jk: How a final linear map combines the layers' outputs: "last", "cat", "max" or "lstm".
            With None, the last layer gives the output.
        aggr, normalize, root_weight, project, bias: As in `SAGEConv`.

    Raises:
        BadValueError: An option is invalid.
        BadTypeError: A width or `num_layers` is not an integer.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: str | Callable[[Tensor], Tensor] | None = "relu",
        act_first: bool = False,
        act_kwargs: Mapping[str, Any] | None = None,
        norm: str | Module | None = None,
        norm_kwargs: Mapping[str, Any] | None = None,
        jk: str | None = None,
        *,
        aggr: str | Sequence[str] = "mean",
        normalize: bool = False,
        root_weight: bool = True,
        project: bool = False,
        bias: bool = True,
    ) -> None:
        def create_conv(in_width: Any, out_width: int, _is_output: bool) -> Module:
            return SAGEConv(in_width, out_width, aggr, normalize, root_weight, project, bias)

        super().__init__(_select_model_options(locals()), create_conv)


class GAT(BaseModel):
    """A stack of `GATConv` layers.

    Args:
        in_channels, num_layers, act, act_first, act_kwargs, norm, norm_kwargs, jk: As in
            `GraphSAGE`.
        hidden_channels: The width between the layers, of all heads together.
        out_channels: The width of the output, for which the last layer averages its heads. None
            means `hidden_channels`.
        dropout: The dropout probability between the layers, and of the attention weights.
        heads, concat, negative_slope, add_self_loops, edge_dim, fill_value, bias, residual: As in
            `GATConv`.
        v2: Only False is supported.

    Raises:
        BadValueError: An option is invalid, or `heads` does not divide `hidden_channels`.
        BadTypeError: A width, `heads` or `num_layers` is not an integer.
    """

    def __init__(
        self,
        in_channels: int | tuple[int, int],
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        dropout: float = 0.0,
        act: str | Callable[[Tensor], Tensor] | None = "relu",
        act_first: bool = False,
        act_kwargs: Mapping[str, Any] | None = None,
        norm: str | Module | None = None,
        norm_kwargs: Mapping[str, Any] | None = None,
        jk: str | None = None,
        *,
        heads: int = 1,
        concat: bool = True,
        negative_slope: float = 0.2,
        add_self_loops: bool = True,
        edge_dim: int | None = None,
        fill_value: float | Tensor | str = "mean",
        bias: bool = True,
        residual: bool = False,
        v2: bool = False,
    ) -> None:
        if v2:
            raise BadValueError("v2 is True, but GATv2 is not supported; use PyG's GAT for it")
        heads = validate_count("heads", heads)

        def create_conv(in_width: Any, out_width: int, is_output: bool) -> Module:
            concatenates = concat and not is_output
            if concatenates and out_width % heads:
                raise BadValueError(f"hidden_channels is {out_width}; heads={heads} must divide it")
            return GATConv(
                in_width,
                out_width // heads if concatenates else out_width,
                heads,
                concatenates,
                negative_slope,
                dropout,
                add_self_loops,
                edge_dim,
                fill_value,
                bias,
                residual,
            )

        super().__init__(_select_model_options(locals()), create_conv)
