"""Extract a function vector from some rows, and try it, with no solved row in sight, on the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
from scipy import stats
from torch import Tensor

from wirework.data.example import Task
from wirework.data.tokens import Encoder, Pair
from wirework.engine.metrics import Readout
from wirework.engine.steer import AddVector, steer
from wirework.model.anatomy import HookedModel
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.vectors.extract import MANY_HEADS, Ranking, answer_chance, rank_heads, rank_shortlist
from wirework.vectors.prompts import Prompts, after_shots, in_context, numbered
from wirework.vectors.screening import Means, all_means, answered_right, can_do, guessing, right_means
from wirework.vectors.vector import Vector

HELD_OUT, MOST_HELD_OUT = 0.3, 100
RANDOM_VECTORS = 5
TRIES = 4
"""How many prompts are drawn for each one wanted, since the model gets some of them wrong."""


@dataclass(frozen=True)
class VectorRows:
    """A task's rows in two parts: those that make the vector and choose its layer, and those that judge it."""

    prompts: Prompts
    """As many of the candidates as are wanted, whether or not the model gets them right."""
    candidates: Prompts
    held_out: Sequence[Pair]
    """Bare prompts, which no candidate shows or asks."""
    held_out_in_context: Sequence[Sequence[Pair]]
    """The same in groups, each after solved rows of the other part."""

    @classmethod
    def of(cls, task: Task, encoder: Encoder, shots: int, prompts: int, seed: int) -> "VectorRows":
        rows = Random(f"held out {seed}").sample(task.examples, len(task.examples))
        held_out = rows[: min(max(round(HELD_OUT * len(rows)), 1), MOST_HELD_OUT)]
        hidden = {row.prompt for row in held_out}
        others = [row for row in rows if row.prompt not in hidden]
        return cls(
            prompts=in_context(encoder, others, shots, prompts, seed),
            candidates=in_context(encoder, others, shots, TRIES * prompts, seed),
            held_out=numbered(encoder.alone(row) for row in held_out),
            held_out_in_context=after_shots(encoder, held_out, others, shots, seed),
        )


def measure_vector(
    model: HookedModel, split: VectorRows, heads: int, layer: int | None, made: Mapping[str, Any], runtime: Runtime
) -> Vector:
    """Make the vector and judge it. Without a `layer`, one is chosen on the queries that the vector is made from."""
    notes = list(made.get("notes", ()))
    solves = answered_right(model, split.held_out_in_context, runtime.stage("held-out"))
    in_context_accuracy = float(solves.double().mean())
    able = can_do(in_context_accuracy, split.held_out)
    if not able:
        notes.append(
            f"The model is right on {in_context_accuracy:.0%} of {len(solves)} rows in context, and guessing gives "
            f"{guessing(split.held_out):.0%}. So every prompt is used, right or wrong, and the vector may mean little. "
            "Try more shots, more rows or a stronger model."
        )

    means, ranking = _extract(model, split, heads, able, notes, runtime)
    prompts, vector = means.prompts, means.outputs[ranking.senders(model.graph)].sum(0)
    layer_rows = list[Pair]()
    if layer is None:
        layer_rows = numbered({pair.prompt: pair for pair in prompts.queries}.values())
        layer = best_layer(model, layer_rows, vector, runtime.stage("layers"))

    noise = torch.randn(RANDOM_VECTORS, len(vector), generator=torch.Generator().manual_seed(made["seed"]))
    changes = [AddVector(layer, one * vector.norm() / one.norm()) for one in noise]
    changes += [AddVector(at, vector) for at in range(len(model.layers))]
    right = steer(
        model, split.held_out, [None, *changes], lambda out: out.correct, runtime.unsaved(), label="Trying the vector"
    ).double()
    by_layer = right[1 + RANDOM_VECTORS :]
    outcomes = {"vector": by_layer[layer], "without": right[0], "random": right[1 : 1 + RANDOM_VECTORS].mean(0)}
    counts = {"prompts_used": len(prompts.solved), "layer_rows": len(layer_rows), "held_out": len(split.held_out)}
    return Vector(
        values=vector.float().numpy(),
        layer=layer,
        heads=[model.graph.senders[sender] for sender in ranking.senders(model.graph)],
        gains=ranking.gains.float().numpy(),
        accuracy={name: float(own.mean()) for name, own in outcomes.items()} | {"in_context": in_context_accuracy},
        by_layer=by_layer.mean(1).tolist(),
        p_value=max(_sign_test(outcomes["vector"] - outcomes[name]) for name in ("without", "random")),
        made={**made, **counts, "notes": notes},
        able=able,
        on_solved={name: float(own[solves].mean()) for name, own in outcomes.items()} if able else None,
    )


def best_layer(model: HookedModel, queries: Sequence[Pair], vector: Tensor, runtime: Runtime = DEFAULT) -> int:
    """The layer after which the vector makes the most bare queries right. Of equals, the likeliest answers win."""

    def measure(out: Readout) -> Tensor:
        return torch.stack([out.correct, answer_chance(out)], 1)

    changes = [AddVector(layer, vector) for layer in range(len(model.layers))]
    scores = steer(model, queries, changes, measure, runtime, "Choosing the layer").mean(1).tolist()
    return max(range(len(scores)), key=lambda layer: scores[layer])


def _extract(
    model: HookedModel, split: VectorRows, heads: int, able: bool, notes: list[str], runtime: Runtime
) -> tuple[Means, Ranking]:
    """The heads' means, over the prompts that the model gets right if it is able, and the heads' ranking."""
    if runtime.resume.load():  # state with no stage's name is that of every head on every prompt
        notes.append("This run had begun to rank heads on all its prompts, right or wrong, and was finished on them.")
        begun = all_means(model, split.prompts, runtime)
        return begun, rank_heads(model, split.prompts.shuffled, begun.heads, heads, runtime)

    wanted, drawn, means = len(split.prompts.solved), len(split.candidates.solved), None
    if able:
        means = right_means(model, split.candidates, wanted, runtime.stage("means"))
        if means is None:
            notes.append(f"The model is right on none of {drawn} prompts, so wrong ones make the vector.")
        elif (used := len(means.prompts.solved)) < wanted:
            notes.append(f"The model is right on {used} of {drawn} prompts, so only those make the vector.")
    if means is None:
        means = all_means(model, split.prompts, runtime)
    rank = rank_shortlist if len(model.layers) * model.heads > MANY_HEADS else rank_heads
    return means, rank(model, means.prompts.shuffled, means.heads, heads, runtime.stage("gains"))


def _sign_test(gains: Tensor) -> float:
    """The chance that at least this many of the rows that changed would change for the better."""
    return float(stats.binom.sf(int((gains > 0).sum()) - 1, int((gains != 0).sum()), 0.5))
