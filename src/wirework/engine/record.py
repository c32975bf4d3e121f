"""Read a model's senders as they are, with nothing changed."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import torch
from torch import Tensor

from wirework.data.tokens import Pair
from wirework.engine.budget import each_batch
from wirework.engine.layouts import lay_out
from wirework.engine.metrics import Readout
from wirework.engine.passes import run, run_recorded
from wirework.engine.sublayers import read_sublayers
from wirework.engine.sublayers.protocol import Sublayer
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks
from wirework.model.modes import hooked_mode
from wirework.runtime.runtime import DEFAULT, Runtime


def mean_states(model: HookedModel, pairs: Sequence[Pair], runtime: Runtime = DEFAULT) -> list[Tensor]:
    """Return each state's mean over every token of the prompts."""
    sublayers = read_sublayers(model)
    prompts = [replace(pair, answers=(pair.answers[0][:1],), wrong=()) for pair in pairs]

    def job(part: list[Pair]) -> list[Tensor]:
        inputs = lay_out(model, part, "all").main
        with torch.no_grad(), hooked_mode(model):
            states = run_recorded(model, sublayers, inputs, None, None)[1]
        return [state[inputs.real.to(state.device)].sum(0, dtype=model.exact_dtype) for state in states]

    totals: list[Tensor] = []
    for _, sums in each_batch(model, prompts, job, runtime, "all"):
        totals = [a + b for a, b in zip(totals, sums, strict=True)] if totals else sums
    tokens = sum(len(pair.prompt) for pair in pairs)
    return [total / tokens for total in totals]


@dataclass(frozen=True)
class LastToken:
    outputs: Tensor
    """What each sender adds to the stream. (P, S, D)"""
    heads: Tensor
    """Each head before its output projection, where `steer` sets it. Layers with no heads are left out. (P, L, H, Z)"""
    correct: Tensor  # (P,)
    stream: Tensor
    """The stream after the last layer. (P, D)"""
    read: Tensor
    """What the unembedding is given. (P, D)"""


def last_token(model: HookedModel, pairs: Sequence[Pair], runtime: Runtime = DEFAULT) -> LastToken:
    """Return the senders at each prompt's last token, on the CPU."""
    sublayers, graph = read_sublayers(model), model.graph

    def job(part: list[Pair]) -> list[Tensor]:
        batch, heads, streams = lay_out(model, part, "all"), list[Tensor](), list[Tensor]()
        outputs = torch.empty(len(graph.senders), len(part), graph.width, dtype=model.exact_dtype, device=model.device)

        def at_ends(state: Tensor) -> Tensor:
            return state[batch.ends.to(state.device)]

        def see(sublayer: Sublayer, state: Tensor) -> None:
            sublayer.write(outputs[sublayer.group.senders], at_ends(state))

        with torch.no_grad(), hooked_mode(model), Hooks() as hooks:
            for sublayer in sublayers:
                sublayer.hook(hooks, partial(see, sublayer))
            for _, own in model.attention:
                hooks.before(own.out, lambda state: heads.append(at_ends(state.flatten(0, 1)).cpu()))
            hooks.before(model.final_norm, lambda stream: streams.append(at_ends(stream.flatten(0, -2))))
            read = run(model, batch.main, None, batch.answers.reads)
            correct = Readout(model, batch.answers, read).correct
        by_head = torch.stack(heads, 1).unflatten(2, (model.heads, -1)) if heads else torch.zeros(len(part), 0, 0, 0)
        last = read[torch.searchsorted(batch.answers.reads, batch.ends)]
        by_head, stream, last = (one.to("cpu", model.exact_dtype) for one in (by_head, streams[-1], last))
        return [outputs.transpose(0, 1).cpu(), by_head, correct.cpu(), stream, last]

    parts = [found for _, found in each_batch(model, pairs, job, runtime, "all")]
    return LastToken(*(torch.cat(column) for column in zip(*parts, strict=True)))
