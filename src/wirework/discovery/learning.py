"""The training loop of the methods that learn masks: seeded, resumable, and stopped by a bad loss."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from torch import Tensor

from wirework.discovery.prepared import PreparedBatches
from wirework.discovery.search import Search
from wirework.engine.patch import Patch
from wirework.errors import InputError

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
    pairs, parameters = search.pairs, [p for group in optimiser.param_groups for p in group["params"]]
    prepared = PreparedBatches(search, ablation)

    def gradients(step: int, batch: Patch) -> tuple[Tensor, ...]:
        noise = torch.Generator().manual_seed(int(np.random.default_rng([search.seed, step]).integers(2**62)))
        loss = objective(batch, step, noise)
        found = torch.autograd.grad(loss, parameters)
        if not (loss.isfinite() and all(gradient.isfinite().all() for gradient in found)):
            raise InputError(f"The loss or its gradient is not finite at step {step} of learning. Try float32.")
        return found

    saved = search.runtime.resume.load()
    for number, parameter in enumerate(parameters if saved else ()):
        parameter.data.copy_(torch.from_numpy(saved[f"{number}"]))
        moments = {name: torch.from_numpy(saved[f"{number}.{name}"]) for name in ("exp_avg", "exp_avg_sq")}
        optimiser.state[parameter] = {"step": torch.tensor(float(saved["step"])), **moments}
    small = sum(parameter.numel() for parameter in parameters) < 1e7  # else a copy per step would cost too much
    with search.runtime.resume.saving() as keep, torch.enable_grad():
        for step in range(int(saved.get("step", 0)), steps):
            search.runtime.progress("Learning masks", step, steps)
            start = step % -(-len(pairs) // rows) * rows
            own = pairs[start : start + rows]
            for parameter in parameters:
                parameter.grad = torch.zeros_like(parameter)
            for part, found in prepared.each(own, partial(gradients, step)):
                for parameter, gradient in zip(parameters, found, strict=True):
                    assert parameter.grad is not None
                    parameter.grad.add_(gradient, alpha=len(part) / len(own))
            if before_step:
                before_step(step)
            optimiser.step()
            if small or step % 20 == 19:
                state = {"step": np.array(step + 1)}
                for number, parameter in enumerate(parameters):
                    state[f"{number}"] = parameter.detach().numpy().copy()
                    for name in ("exp_avg", "exp_avg_sq"):
                        state[f"{number}.{name}"] = optimiser.state[parameter][name].numpy().copy()
                keep(state)
    search.runtime.progress("Learning masks", steps, steps)


def logistic_noise(like: Tensor, generator: torch.Generator) -> Tensor:
    """The difference of two Gumbel draws."""
    return torch.rand(like.shape, generator=generator).logit_(eps=1e-6)
