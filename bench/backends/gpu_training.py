"""An epoch of node classification on a GPU, with each backend of `bench.training_step`."""

from __future__ import annotations

import itertools
import math

import torch

from .. import loader_trials
from ..cases import Case
from ..training_step import workload
from ..training_step.backends import prepare_backend
from ..trial import Trial, check_output, time_runs

#: The steps that count as set-up. They include the capture of graphfeed's step.
SETUP_STEP_COUNT = 4


def prepare_gpu_epoch(case: Case, backend: str) -> Trial:
    step_case = workload.StepCase(
        case.variant.lower() or "sage", batch_size=case.id_count, graph=case.graph_name
    )
    inputs = workload.load_inputs(case.graph_name)
    run_epoch = prepare_backend(
        backend, step_case, inputs, torch.from_numpy(loader_trials.generate_seeds(case))
    )

    def run_steps(step_count: int) -> float:
        return float(list(itertools.islice(run_epoch(), step_count))[-1].item())

    def check_loss(loss: float) -> None:
        check_output(0 < loss < 4 * math.log(workload.CLASS_COUNT), f"the loss {loss} is plausible")

    return Trial(
        lambda input_index: run_steps(SETUP_STEP_COUNT),
        check_loss,
        lambda input_indices: time_runs(
            lambda input_index: check_loss(run_steps(case.batch_count)), lambda: None, input_indices
        ),
    )
