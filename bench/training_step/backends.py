"""Selects a training step by the name of its backend."""

from __future__ import annotations

from typing import Any

import torch

from .workload import Inputs, RunEpoch, StepCase

DEVICE = "cuda"


def prepare_backend(backend: str, case: StepCase, inputs: Inputs, targets: Any) -> RunEpoch:
    """Copy `inputs` to the GPU, and create the loader, the model and the optimizer."""
    torch.backends.cuda.matmul.allow_tf32 = True
    # This saves a thread switch in each backward pass, which helps the uncaptured backends.
    torch.autograd.set_multithreading_enabled(False)
    # Each import needs a different library.
    name, *options = backend.split("+")
    if name == "wholegraph":
        from .wholegraph_steps import prepare_wholegraph

        return prepare_wholegraph(case, inputs, targets, options)
    if name != "graphfeed":
        raise ValueError(f"backend is {backend!r}; it must start with graphfeed or wholegraph")
    from .graphfeed_steps import prepare_graphfeed, prepare_pyg_layers

    inputs = Inputs(*(tensor.to(DEVICE) for tensor in inputs))
    if "pyg" in options:
        return prepare_pyg_layers(case, inputs, targets)
    return prepare_graphfeed(case, inputs, targets, is_captured="eager" not in options)
