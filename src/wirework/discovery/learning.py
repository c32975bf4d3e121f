"""The training loop of the methods that learn masks: seeded, resumable, and stopped by a bad loss."""

import math
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wirework.discovery.prepared import PreparedBatches
from wirework.discovery.search import Search
from wirework.engine.patch import Patch
from wirework.errors import InputError
from wirework.store.arrays import Arrays

MOMENTS = ("exp_avg", "exp_avg_sq")
MANY_PARAMETERS, KEEP_EVERY = 10_000_000, 20
"""With so many parameters a copy at each step would cost too much, so the state is kept at one step in so many."""

Objective = Callable[[Patch, int, torch.Generator], Tensor]
"""The mean loss of a batch's rows plus any penalty, given the step's number and a source of noise."""


def learn(
    search: Search,
    optimiser: torch.optim.Adam,
    objective: Objective,
    steps: int,
    rows: int,
    ablation: str,
    before_step: Callable[[int], None] | None = None,
) -> None:
    """Take `steps` steps of `rows` pairs. Each step's noise depends on the seed and the step alone.

    A step whose rows do not fit in one batch is made of several under the same noise, and has the same gradient.
    `before_step` is given the step's number once that gradient is whole, and may change it.
    """
    pairs, runtime = search.pairs, search.runtime
    parameters = _parameters(optimiser)
    prepared = PreparedBatches(search, ablation)

    def gradients(step: int, batch: Patch) -> tuple[Tensor, ...]:
        noise = torch.Generator().manual_seed(int(np.random.default_rng([search.seed, step]).integers(2**62)))
        loss = objective(batch, step, noise)
        found = torch.autograd.grad(loss, parameters)
        if not (loss.isfinite() and all(gradient.isfinite().all() for gradient in found)):
            raise InputError(f"The loss or its gradient is not finite at step {step} of learning. Try float32.")
        return found

    first_step = 0
    if saved := runtime.resume.load():
        first_step = _restore(optimiser, saved)
    is_small = sum(parameter.numel() for parameter in parameters) < MANY_PARAMETERS
    steps_in_epoch = math.ceil(len(pairs) / rows)
    with runtime.resume.saving() as keep, torch.enable_grad():
        for step in range(first_step, steps):
            runtime.progress("Learning masks", step, steps)
            start = (step % steps_in_epoch) * rows
            step_pairs = pairs[start : start + rows]
            for parameter in parameters:
                parameter.grad = torch.zeros_like(parameter)
            for part, found in prepared.each(step_pairs, partial(gradients, step)):
                for parameter, gradient in zip(parameters, found, strict=True):
                    assert parameter.grad is not None
                    parameter.grad.add_(gradient, alpha=len(part) / len(step_pairs))
            if before_step:
                before_step(step)
            optimiser.step()
            if is_small or (step + 1) % KEEP_EVERY == 0:
                keep(_state(optimiser, step + 1))
    runtime.progress("Learning masks", steps, steps)


def logistic_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """Return the difference of two Gumbel draws, in the shape of `like`."""
    return torch.rand(like.shape, generator=generator).logit_(eps=1e-6)


def _parameters(optimiser: torch.optim.Adam) -> list[Tensor]:
    return [parameter for group in optimiser.param_groups for parameter in group["params"]]


def _state(optimiser: torch.optim.Adam, steps_done: int) -> Arrays:
    """Return a copy of the parameters and of Adam's moments."""
    state = {"step": np.array(steps_done)}
    for number, parameter in enumerate(_parameters(optimiser)):
        state[f"{number}"] = parameter.detach().numpy().copy()
        for name in MOMENTS:
            state[f"{number}.{name}"] = optimiser.state[parameter][name].numpy().copy()
    return state


def _restore(optimiser: torch.optim.Adam, state: Arrays) -> int:
    """Put a saved state back, and return the number of steps that it had taken."""
    for number, parameter in enumerate(_parameters(optimiser)):
        parameter.data.copy_(torch.from_numpy(state[f"{number}"]))
        moments = {name: torch.from_numpy(state[f"{number}.{name}"]) for name in MOMENTS}
        optimiser.state[parameter] = {"step": torch.tensor(float(state["step"])), **moments}
    return int(state["step"])
