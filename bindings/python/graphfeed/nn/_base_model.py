"""The stack of layers that `GraphSAGE` and `GAT` share."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn import Module, ModuleList

from ..errors import BadTypeError, BadValueError
from ..graph import Graph
from ..samples import Batch
from ._blocks import SourceRows, convert_edges
from ._components import JumpingKnowledge, create_activation
from ._conv_call import apply_conv, is_builtin_conv
from ._customization import RestrictedModule, is_unmodified
from ._inference import infer_layer_by_layer
from ._layer_plan import Layer, LayerPlan, plan_batch, plan_edge_index, plan_pyg_batch
from ._linear import validate_count, validate_probability
from ._norms import (
    GraphAssignment,
    apply_masked,
    apply_norm,
    create_norm,
    is_row_wise,
    list_cross_row_norms,
)


class ModelOptions(NamedTuple):
    """The arguments that all models have."""

    in_channels: int | tuple[int, int]
    hidden_channels: int
    num_layers: int
    out_channels: int | None
    dropout: float
    act: str | Callable[[Tensor], Tensor] | None
    act_first: bool
    act_kwargs: Mapping[str, Any] | None
    norm: str | Module | None
    norm_kwargs: Mapping[str, Any] | None
    jk: str | None


def _has_edge_dim(conv: Module) -> bool:
    return conv.__dict__.get("edge_dim") is not None


class BaseModel(RestrictedModule):
    """Layers with a norm, an activation and dropout between them."""

    _unsupported_names = ("init_conv",)
    _alternative = "assign your layers to the elements of model.convs"

    def __init__(
        self, options: ModelOptions, create_conv: Callable[[Any, int, bool], Module]
    ) -> None:
        # `create_conv` takes the widths of a layer, and whether it produces the model's output.
        super().__init__()
        in_channels, out_channels, jk = options.in_channels, options.out_channels, options.jk
        if jk not in (None, "last", "cat", "max", "lstm"):
            raise BadValueError(f'jk is {jk!r}; it must be None, "last", "cat", "max" or "lstm"')
        self.in_channels, self.act_first, self.jk_mode = in_channels, options.act_first, jk
        self.hidden_channels = width = validate_count("hidden_channels", options.hidden_channels)
        self.num_layers = layer_count = validate_count("num_layers", options.num_layers)
        self.out_channels = (
            width if out_channels is None else validate_count("out_channels", out_channels)
        )
        self.dropout = torch.nn.Dropout(validate_probability("dropout", options.dropout))
        self.act = create_activation(options.act, options.act_kwargs)
        self.convs = ModuleList()
        for index in range(layer_count):
            is_output = index == layer_count - 1 and out_channels is not None and jk is None
            self.convs.append(
                create_conv(in_channels, self.out_channels if is_output else width, is_output)
            )
            in_channels = (width, width) if isinstance(in_channels, (tuple, list)) else width
        norm = create_norm(options.norm, width, options.norm_kwargs)
        self.norms = ModuleList(copy.deepcopy(norm) for _ in range(layer_count - 1))
        self.norms.append(torch.nn.Identity() if jk is None else copy.deepcopy(norm))
        if jk not in (None, "last"):
            self.jk = JumpingKnowledge(jk, width, layer_count)
        if jk is not None:
            self.lin = torch.nn.Linear(
                width * (layer_count if jk == "cat" else 1), self.out_channels
            )
        self._has_edge_dim = _has_edge_dim(self.convs[0])

    def reset_parameters(self) -> None:
        """Initialize the parameters again."""
        for module in (*self.convs, *self.norms, *self.children()):
            if hasattr(module, "reset_parameters"):
                module.reset_parameters()

    def forward(
        self,
        x: Any,
        edge_index: Any = None,
        *,
        edge_attr: Tensor | None = None,
        num_sampled_nodes_per_hop: Sequence[int] | None = None,
        num_sampled_edges_per_hop: Sequence[int] | None = None,
    ) -> Tensor:
        """Apply the model, as `model(batch)`, `model(rows, batch)` or `model(x, edge_index)`.

        On a batch, each layer computes only the rows that the result depends on.

        Args:
            x: A batch of a loader, whose `features["x"]` are the input; a batch of `graphfeed.pyg`;
                or a tensor with a row for each node.
            edge_index: If `x` is a tensor: a batch, a `Graph`, or edges of shape (2, edges).
            edge_attr: For a model with an `edge_dim`, a row for each edge of a `Graph` or of a
                tensor. A loader's batch has them in `edge_features["edge_attr"]`.
            num_sampled_nodes_per_hop, num_sampled_edges_per_hop: As in PyG, with a tensor of edges.
                The result then has only the first `num_sampled_nodes_per_hop[0]` rows. The other
                counts are not needed, because they follow from the edges.

        Returns:
            For a batch of nodes, a row for each seed, in the order of `labels`; a padded seed's is
            0. For a batch of links, a row for each local ID of an endpoint. Otherwise, a row for
            each node.

        Raises:
            BadValueError: The batch lacks features or hops, or a shape or a device does not match.
            BadTypeError: The batch has node types.
        """
        plan = self._create_plan(x, edge_index, edge_attr, num_sampled_nodes_per_hop)
        rows, layer_outputs = plan.sources, []
        for index, layer in enumerate(plan.layers):
            rows = self._apply_layer(index, rows, layer, plan.graphs)
            if self._keeps_layer_outputs():
                layer_outputs.append(rows.materialize()[: plan.layers[-1].block.row_count])
        output = self._compute_output(
            layer_outputs or [rows.materialize()], plan.layers[-1].block.dst_mask
        )
        if isinstance(plan.output_rows, Tensor):
            output = output.index_select(0, plan.output_rows)
        elif plan.output_rows is not None:
            output = output[plan.output_rows]
        # Padded seeds then contribute no gradient, whatever the loss.
        return output if plan.output_mask is None else output * plan.output_mask[:, None]

    def _create_plan(
        self, x: Any, edges: Any, edge_attr: Tensor | None, node_counts: Sequence[int] | None
    ) -> LayerPlan:
        if isinstance(x, torch.fx.Proxy):
            raise BadTypeError(
                "the model cannot be traced by to_hetero; put SAGEConv or GATConv layers in PyG's "
                "HeteroConv instead"
            )
        if edges is None:
            x, edges = None, x
        if x is not None and not isinstance(x, Tensor):
            raise BadTypeError(f"x must be a torch tensor, got {type(x).__name__}")
        if x is not None and isinstance(edges, Tensor) and node_counts is not None:
            seed_count = int(node_counts[0])
            return plan_edge_index(
                x, edges, edge_attr, self.num_layers, seed_count, can_trim=self._can_trim()
            )
        if x is not None and isinstance(edges, (Tensor, Graph)):
            layer = Layer(convert_edges(edges, x, x), edge_attr)
            return LayerPlan(SourceRows(x), [layer] * self.num_layers)
        if edge_attr is not None:
            raise BadValueError("edge_attr is given with a batch, which has its own edge features")
        if isinstance(edges, Batch):
            # Directional hops are already trimmed.
            can_trim = edges.subgraph_type != "directional" and self._can_trim()
            return plan_batch(
                edges,
                x,
                self.num_layers,
                needs_edge_attr=self._needs_edge_attr(),
                can_trim=can_trim,
            )
        return plan_pyg_batch(edges, x, self.num_layers, can_trim=self._can_trim())

    def _needs_edge_attr(self) -> bool:
        return self._has_edge_dim or any(_has_edge_dim(conv) for conv in self.convs)

    def _list_cross_row_norms(self) -> list[Module]:
        norms = [norm for norm in self.norms if not is_row_wise(norm)]
        modules = self.convs, self.act, None if self.jk_mode is None else self.lin
        return norms + [norm for module in modules for norm in list_cross_row_norms(module)]

    def _can_trim(self) -> bool:
        """Return whether a layer's output rows depend only on the edges into them."""
        return (
            all(is_builtin_conv(conv) for conv in self.convs) and not self._list_cross_row_norms()
        )

    def _keeps_layer_outputs(self) -> bool:
        return self.jk_mode not in (None, "last")

    def _compute_output(self, layer_outputs: list[Tensor], mask: Tensor | None = None) -> Tensor:
        output = self.jk(layer_outputs) if self._keeps_layer_outputs() else layer_outputs[-1]
        return output if self.jk_mode is None else apply_masked("lin", self.lin, output, mask)

    def _apply_layer(
        self, index: int, rows: SourceRows, layer: Layer, graphs: GraphAssignment | None = None
    ) -> SourceRows:
        conv, mask = self.convs[index], layer.block.dst_mask
        takes_edge_attr = self._has_edge_dim or _has_edge_dim(conv)
        x = apply_conv(conv, rows, layer.block, layer.edge_attr if takes_edge_attr else None)
        if index == self.num_layers - 1 and self.jk_mode is None:
            return SourceRows(x)
        if self.act_first:
            x = self._apply_activation(x, mask)
        x = apply_norm(self.norms[index], x, mask, graphs)
        # A ReLU commutes with dropout, so the next layer's kernel can apply it.
        dropout = self.dropout
        defers_relu = (
            not self.act_first
            and is_unmodified(self.act, torch.nn.ReLU)
            and is_unmodified(dropout, torch.nn.Dropout)
        )
        if not self.act_first and not defers_relu:
            x = self._apply_activation(x, mask)
        return SourceRows(dropout(x), None, defers_relu)

    def _apply_activation(self, x: Tensor, mask: Tensor | None) -> Tensor:
        return x if self.act is None else apply_masked("act", self.act, x, mask)

    def inference(
        self,
        graph: Graph,
        x: Any = None,
        *,
        edge_attr: Any = None,
        batch_size: int = 16_384,
        embedding_device: str | torch.device | None = None,
        progress_bar: bool = False,
    ) -> Tensor:
        """Compute the output of every node from all its neighbors, one layer at a time.

        It runs in evaluation mode, without gradients, on the device of the model's parameters.

        Args:
            graph: The graph, on the host or on the model's GPU.
            x: A table with a row for each node, in any form that a loader accepts.
            edge_attr: For a model with an `edge_dim`, a table with a row for each edge ID.
            batch_size: The number of nodes to compute at a time.
            embedding_device: The device of each layer's output, and of the result. By default, it
                is the model's device.
            progress_bar: Whether to show a progress bar, which needs tqdm.

        Returns:
            A row for each node.

        Raises:
            BadValueError: A table does not match the graph, or `norm` depends on other nodes.
            BadTypeError: `graph` is not a `Graph`.
        """
        training_flags = [(module, module.training) for module in self.modules()]
        self.eval()
        try:
            if norms := self._list_cross_row_norms():
                raise BadValueError(
                    f"the model has a {type(norms[0]).__name__} that depends on all nodes, so it "
                    "cannot run in batches; call model(x, graph)"
                )
            with torch.no_grad():
                tables = {"x": x, "edge_attr": edge_attr if self._needs_edge_attr() else None}
                return infer_layer_by_layer(
                    self, graph, tables, batch_size, embedding_device, progress_bar=progress_bar
                )
        finally:
            for module, is_training in training_flags:
                module.training = is_training

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}({self.in_channels}, {self.out_channels}, "
            f"num_layers={self.num_layers})"
        )
