"""Read the model as it is: its answers, and its senders' outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from wirework.data.tokens import Pair
from wirework.engine.batch import pack
from wirework.engine.budget import each_batch
from wirework.engine.metrics import Readout
from wirework.engine.passes import run, run_recorded, run_still, sender_rows, tap_states, write_outputs
from wirework.model.hooks import Hooks, probing
from wirework.model.model import Model
from wirework.model.weights import head_weights

ONE_LANE = 2**62
"""In a stream this wide attention would cost nothing, so `pack` puts every pair in one lane."""


def predict(
    model: Model, pairs: Sequence[Pair], measure: Callable[[Readout], Tensor], budget: int | None = None
) -> Tensor:
    """A measure of the untouched model on every pair. -> (P, ...)"""

    def job(part: list[Pair]) -> Tensor:
        batch = pack(part, model.graph.width, model.device, "all")
        with torch.no_grad(), probing(model):
            return measure(Readout(model, batch.answers, run(model, batch.live, None, batch.answers.reads))).cpu()

    return torch.cat([values for _, values in each_batch(model, pairs, job, budget, "all")])


def predict_alike(
    model: Model, pairs: Sequence[Pair], measure: Callable[[Readout], Tensor], budget: int | None = None
) -> Tensor:
    """As `predict`, for prompts with a long beginning in common, which runs once a batch. -> (P, ...)"""
    weights = head_weights(model)

    def job(part: list[Pair]) -> Tensor:
        batch = pack(part, ONE_LANE, model.device, "last")
        with torch.no_grad(), probing(model):
            prefix = run_still(model, weights, batch)[0]
            return measure(Readout(model, batch.answers, run(model, batch.live, prefix, batch.answers.reads))).cpu()

    return torch.cat([values for _, values in each_batch(model, pairs, job, budget, "last")])


def mean_states(model: Model, pairs: Sequence[Pair], budget: int | None = None) -> list[Tensor]:
    """Each state's mean over every token of the prompts."""
    weights = head_weights(model)
    prompts = [replace(pair, answers=(pair.answers[0][:1],), wrong=()) for pair in pairs]

    def job(part: list[Pair]) -> list[Tensor]:
        live = pack(part, model.graph.width, model.device, "all").live
        with torch.no_grad(), probing(model):
            states = run_recorded(model, weights, live, None, None)[1]
        return [state[live.real.to(state.device)].sum(0, dtype=model.exact_dtype) for state in states]

    totals: list[Tensor] = []
    for _, sums in each_batch(model, prompts, job, budget, "all"):
        totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
    tokens = sum(len(pair.prompt) for pair in pairs)
    return [total / tokens for total in totals]


@dataclass(frozen=True)
class LastToken:
    outputs: Tensor
    """What each sender adds to the stream. (P, S, D)"""
    heads: Tensor
    """Each head before its output projection, where `steer` sets it. (P, L, H, Z)"""
    correct: Tensor  # (P,)


def last_token(model: Model, pairs: Sequence[Pair], budget: int | None = None) -> LastToken:
    """The senders at each prompt's last token, on the CPU."""
    weights, graph = head_weights(model), model.graph

    def job(part: list[Pair]) -> tuple[Tensor, Tensor, Tensor]:
        batch, heads = pack(part, graph.width, model.device, "all"), list[Tensor]()
        outputs = torch.empty(len(graph.senders), len(part), graph.width, dtype=model.exact_dtype, device=model.device)

        def at_ends(state: Tensor) -> Tensor:
            return state[batch.ends.to(state.device)]

        def see(number: int, state: Tensor) -> None:
            write_outputs(outputs[sender_rows(model, number)], weights, number, at_ends(state))

        with torch.no_grad(), probing(model), Hooks() as hooks:
            tap_states(hooks, model, weights, see)
            for layer in model.layers:
                hooks.before(layer.out, lambda attended: heads.append(at_ends(attended.flatten(0, 1)).cpu()))
            correct = Readout(model, batch.answers, run(model, batch.live, None, batch.answers.reads)).correct
        by_head = torch.stack(heads, 1).unflatten(2, (model.heads, -1)).to(model.exact_dtype)
        return outputs.transpose(0, 1).cpu(), by_head, correct.cpu()

    parts = [found for _, found in each_batch(model, pairs, job, budget, "all")]
    return LastToken(*(torch.cat(column) for column in zip(*parts, strict=True)))
