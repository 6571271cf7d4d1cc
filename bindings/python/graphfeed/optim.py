"""Sparse optimizers for `graphfeed.nn.Embedding`. This module imports torch.

A step sums the gradients of each repeated index, and updates only the rows that have a gradient, in
one pass. The state is in the same memory as its table, and has the `state_dict` of torch's
optimizer of the same name.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import Any, ClassVar

import torch

from ._embedding_tables import allocate_pinned_table, find_host_table, get_stored_table
from ._frameworks import infer_context
from ._native import lookup_function
from .errors import BadTypeError, BadValueError, ExecutionError

__all__ = ["SGD", "Adagrad", "SparseAdam"]

#: Embedding modules, their weights, or parameter groups whose "params" are either.
Embeddings = Iterable[torch.nn.Embedding | torch.Tensor | dict[str, Any]]

#: Options of torch's optimizers that would change rows without a gradient.
_DENSE_OPTIONS = ("momentum", "weight_decay")
#: A saved group may lack these. torch adds the second to `defaults` when it loads a state.
_OPTIONAL_OPTIONS = ("maximize", "differentiable")


def _get_weight(embedding: Any) -> torch.Tensor:
    weight = embedding.weight if isinstance(embedding, torch.nn.Embedding) else embedding
    if not torch.is_tensor(weight):
        raise BadTypeError(
            f"params has a {type(embedding).__name__}; each must be an Embedding or its weight"
        )
    if weight.dim() != 2 or weight.dtype != torch.float32:
        raise BadTypeError(
            f"params has a {weight.dtype} tensor of shape {tuple(weight.shape)}; each must be "
            "a float32 table with 2 dimensions"
        )
    return weight


def _reject_dense_options(group: dict[str, Any]) -> None:
    for name in _DENSE_OPTIONS:
        if group.get(name):
            hint = ", so give the scheduler cycle_momentum=False" * ("base_momentum" in group)
            raise BadValueError(
                f"{name} is {group[name]}; a sparse optimizer supports only 0{hint}"
            )


def _validate_group(group: dict[str, Any]) -> None:
    for name in ("lr", "lr_decay", "eps", "initial_accumulator_value"):
        value = group.get(name, 0)
        if not hasattr(value, "__float__"):
            raise BadTypeError(f"{name} is {value!r}; it must be a number")
        if not 0 <= value < math.inf:
            raise BadValueError(f"{name} is {value}; it must be finite and not negative")
    betas = group.get("betas", (0, 0))
    if (
        not isinstance(betas, (tuple, list))
        or len(betas) != 2
        or not all(0 <= b < 1 for b in betas)
    ):
        raise BadValueError(f"betas is {betas}; it must be 2 numbers, at least 0 and below 1")
    _reject_dense_options(group)


def _allocate_state_table(weight: torch.Tensor) -> torch.Tensor:
    """Return zeros in the same kind of memory as `weight`."""
    if find_host_table(weight) is None:
        return torch.zeros(weight.shape, dtype=torch.float32, device=weight.device)
    return allocate_pinned_table(weight.shape, weight.device)


class _SparseOptimizer(torch.optim.Optimizer):  # type: ignore[misc]
    #: The library function that applies a step.
    _update_function: ClassVar[int]
    #: The keys of the tables in a weight's state, in the order of that function's parameters.
    _state_names: ClassVar[tuple[str, ...]] = ()
    #: The options of a parameter group that the function takes under the same names.
    _option_names: ClassVar[tuple[str, ...]] = ("lr",)

    def __init__(self, params: Any, defaults: dict[str, Any]) -> None:
        is_single = isinstance(params, torch.nn.Embedding) or torch.is_tensor(params)
        if not is_single and not isinstance(params, Iterable):
            raise BadTypeError(f"params is a {type(params).__name__}; it must be a list")
        super().__init__([params] if is_single else params, defaults)

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Add embeddings with their own options.

        Args:
            param_group: The options, and under "params" the embeddings or their weights.
        """
        items = param_group["params"]
        is_single = isinstance(items, torch.nn.Embedding) or torch.is_tensor(items)
        weights = [_get_weight(item) for item in ([items] if is_single else items)]
        _validate_group(self.defaults | param_group)
        super().add_param_group(param_group | {"params": list(dict.fromkeys(weights))})

    def _get_options(self, group: dict[str, Any]) -> dict[str, Any]:
        options: dict[str, Any] = {name: float(group[name]) for name in self._option_names}
        return options | {"maximize": bool(group.get("maximize"))}

    def _create_state(self, weight: torch.Tensor, group: dict[str, Any]) -> dict[str, Any]:
        return {"step": 0} | {name: _allocate_state_table(weight) for name in self._state_names}

    def _get_state(self, weight: torch.Tensor, group: dict[str, Any]) -> dict[str, Any]:
        """Return the state of `weight`, which is created on first use."""
        state = self.state[weight] = self.state[weight] or self._create_state(weight, group)
        return state

    def _update_weight(self, weight: torch.Tensor, group: dict[str, Any]) -> None:
        gradient, state_arguments = weight.grad, []
        if self._state_names:
            state = self._get_state(weight, group)
            state_arguments = [*(state[name] for name in self._state_names), state["step"] + 1]
        infer_context((weight,)).call_function(
            self._update_function,
            get_stored_table(weight),
            gradient._indices()[0],
            gradient._values().detach(),
            *state_arguments,
            self._get_options(group),
        )
        torch.autograd.graph.increment_version(weight)
        if self._state_names:
            state["step"] += 1

    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        """Update the rows that have a gradient.

        Args:
            closure: Computes the loss and its gradients first.

        Returns:
            The result of `closure`, or None.

        Raises:
            BadValueError: A weight has a dense gradient, or a group has momentum or weight decay.
            ExecutionError: A CUDA graph is being captured.
        """
        loss = None if closure is None else torch.enable_grad()(closure)()
        updates = [
            (weight, group)
            for group in self.param_groups
            for weight in group["params"]
            if weight.grad is not None
        ]
        for weight, group in updates:
            _reject_dense_options(group)
            if not weight.grad.is_sparse or weight.grad.sparse_dim() != 1:
                raise BadValueError(
                    f"a weight of shape {tuple(weight.shape)} has a dense gradient; read its rows "
                    "by calling the Embedding, and give a loader the Embedding, not its weight"
                )
            if weight.is_cuda and torch.cuda.is_current_stream_capturing():
                raise ExecutionError(
                    f"{type(self).__name__}.step cannot be captured in a CUDA graph; call it after "
                    "the replay, as graphfeed.torch.capture_step does"
                )
        for weight, group in updates:
            self._update_weight(weight, group)
        return loss

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        """Copy a state into the memory of each table. A call that raises changes nothing.

        Args:
            state_dict: From this class, or from torch's optimizer of the same name.

        Raises:
            BadValueError: The state is of another optimizer, or of tables of other shapes.
        """
        states: dict[torch.Tensor, Any] = {}

        def extract_states(_: Any, saved: dict[str, Any]) -> dict[str, Any]:
            # torch would move the state of a pinned table to the GPU.
            states.update(self._copy_states(saved))
            return saved | {"state": {}}

        # These hooks are the innermost, so the user's hooks see the whole state.
        with (
            self.register_load_state_dict_pre_hook(extract_states),
            self.register_load_state_dict_post_hook(lambda _: self.state.update(states), True),
        ):
            super().load_state_dict(state_dict)

    def _copy_states(self, state_dict: dict[str, Any]) -> dict[torch.Tensor, Any]:
        """Validate `state_dict`, and return a copy of each weight's state."""
        saved_groups = state_dict["param_groups"]
        keys = [key for group in saved_groups for key in group["params"]]
        weights = [weight for group in self.param_groups for weight in group["params"]]
        if len(keys) != len(weights):
            raise BadValueError(f"state_dict has {len(keys)} tables, for {len(weights)} embeddings")
        for group in saved_groups:
            _validate_group(group)
            if missing := sorted(self.defaults.keys() - {*_OPTIONAL_OPTIONS, *group}):
                raise BadValueError(f"state_dict is of another optimizer: it lacks {missing}")
        return {
            weight: self._copy_state(weight, saved_state)
            for key, weight in zip(keys, weights, strict=True)
            if (saved_state := state_dict["state"].get(key)) and self._state_names
        }

    def _copy_state(self, weight: torch.Tensor, saved_state: dict[str, Any]) -> dict[str, Any]:
        for name in self._state_names:
            if (shape := getattr(saved_state.get(name), "shape", None)) != weight.shape:
                raise BadValueError(
                    f"state_dict has {name} of shape {shape and tuple(shape)}, for a table of "
                    f"shape {tuple(weight.shape)}"
                )
        return {"step": int(saved_state["step"])} | {
            name: _allocate_state_table(weight).copy_(saved_state[name])
            for name in self._state_names
        }


class SparseAdam(_SparseOptimizer):
    """Adam on the rows that have a gradient, as in `torch.optim.SparseAdam`.

    Args:
        params: `Embedding` modules, their weights, or torch parameter groups of either.
        lr: The learning rate.
        betas: The decay rates of the moving averages of the gradient and of its square.
        eps: The term that is added to the denominator.
        maximize: Whether to maximize the objective instead of minimizing it.

    Raises:
        BadTypeError: An item of `params` is not a float32 table.
        BadValueError: A number is negative or not finite, or a beta is not below 1.

    Example:
        >>> import graphfeed.nn, graphfeed.optim
        >>> embedding = graphfeed.nn.Embedding(1000, 16)
        >>> optimizer = graphfeed.optim.SparseAdam([embedding], lr=0.01)
        >>> embedding([3, 7, 3]).square().sum().backward()
        >>> optimizer.step()
        >>> optimizer.zero_grad()
    """

    _update_function = lookup_function("embedding._CAPI_ApplyAdam")
    _state_names = ("exp_avg", "exp_avg_sq")
    _option_names = ("lr", "eps")

    def __init__(
        self,
        params: Embeddings,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        *,
        maximize: bool = False,
    ) -> None:
        super().__init__(params, {"lr": lr, "betas": betas, "eps": eps, "maximize": maximize})

    def _get_options(self, group: dict[str, Any]) -> dict[str, Any]:
        beta1, beta2 = map(float, group["betas"])
        return super()._get_options(group) | {"beta1": beta1, "beta2": beta2}


class Adagrad(_SparseOptimizer):
    """Adagrad on the rows that have a gradient, as in `torch.optim.Adagrad`.

    Args:
        params: `Embedding` modules, their weights, or torch parameter groups of either.
        lr: The learning rate.
        lr_decay: Step `t` has the learning rate `lr / (1 + (t - 1) * lr_decay)`.
        initial_accumulator_value: The initial sum of the squared gradients.
        eps: The term that is added to the denominator.
        maximize: Whether to maximize the objective instead of minimizing it.

    Raises:
        BadTypeError: An item of `params` is not a float32 table.
        BadValueError: A number is negative or not finite.
    """

    _update_function = lookup_function("embedding._CAPI_ApplyAdagrad")
    _state_names = ("sum",)
    _option_names = ("lr", "lr_decay", "eps")

    def __init__(
        self,
        params: Embeddings,
        lr: float = 1e-2,
        lr_decay: float = 0,
        *,
        initial_accumulator_value: float = 0,
        eps: float = 1e-10,
        maximize: bool = False,
    ) -> None:
        options = {"lr": lr, "lr_decay": lr_decay, "eps": eps, "maximize": maximize}
        options |= {"initial_accumulator_value": initial_accumulator_value, "weight_decay": 0}
        super().__init__(params, options)

    def _create_state(self, weight: torch.Tensor, group: dict[str, Any]) -> dict[str, Any]:
        state = super()._create_state(weight, group)
        state["sum"].fill_(group["initial_accumulator_value"])
        return state

    def state_dict(self) -> dict[str, Any]:
        """Export the options and the state.

        Returns:
            The same keys as from torch's `Adagrad`, which needs a state for unused tables too.
        """
        for group in self.param_groups:
            for weight in group["params"]:
                self._get_state(weight, group)
        state_dict: dict[str, Any] = super().state_dict()
        return state_dict


class SGD(_SparseOptimizer):
    """Gradient descent without momentum on the rows that have a gradient, as in `torch.optim.SGD`.

    Args:
        params: `Embedding` modules, their weights, or torch parameter groups of either.
        lr: The learning rate.
        maximize: Whether to maximize the objective instead of minimizing it.

    Raises:
        BadTypeError: An item of `params` is not a float32 table.
        BadValueError: `lr` is negative or not finite.
    """

    _update_function = lookup_function("embedding._CAPI_ApplySgd")

    def __init__(self, params: Embeddings, lr: float = 1e-3, *, maximize: bool = False) -> None:
        dense_options = {"momentum": 0, "dampening": 0, "weight_decay": 0}
        super().__init__(params, {"lr": lr, "maximize": maximize} | dense_options)
