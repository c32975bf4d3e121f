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
from wirework.papers.function_vectors.extract import MANY_HEADS, Ranking, answer_chance, rank_heads, rank_shortlist
from wirework.papers.function_vectors.prompts import Prompts, after_shots, in_context, numbered
from wirework.papers.function_vectors.screening import Means, all_means, answered_right, can_do, guessing, right_means
from wirework.papers.function_vectors.vector import Vector
from wirework.runtime.runtime import DEFAULT, Runtime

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
    """The held-out rows in groups, each after solved rows of the other part."""

    @classmethod
    def of(cls, task: Task, encoder: Encoder, shots: int, prompts: int, seed: int) -> "VectorRows":
        shuffled = Random(f"held out {seed}").sample(task.examples, len(task.examples))
        held_out = shuffled[: min(max(round(HELD_OUT * len(shuffled)), 1), MOST_HELD_OUT)]
        hidden = {row.prompt for row in held_out}
        others = [row for row in shuffled if row.prompt not in hidden]
        return cls(
            prompts=in_context(encoder, others, shots, prompts, seed),
            candidates=in_context(encoder, others, shots, TRIES * prompts, seed),
            held_out=numbered(encoder.alone(row) for row in held_out),
            held_out_in_context=after_shots(encoder, held_out, others, shots, seed),
        )


def measure_vector(
    model: HookedModel, rows: VectorRows, heads: int, layer: int | None, made: Mapping[str, Any], runtime: Runtime
) -> Vector:
    """Make the vector and judge it. Without a `layer`, one is chosen on the queries that the vector is made from."""
    notes = list(made.get("notes", ()))
    solves = answered_right(model, rows.held_out_in_context, runtime.stage("held-out"))
    in_context_accuracy = float(solves.double().mean())
    able = can_do(in_context_accuracy, rows.held_out)
    if not able:
        notes.append(
            f"The model is right on {in_context_accuracy:.0%} of {len(solves)} rows in context, and guessing gives "
            f"{guessing(rows.held_out):.0%}. So every prompt is used, right or wrong, and the vector may mean little. "
            "Try more shots, more rows or a stronger model."
        )

    means, ranking = _extract(model, rows, heads, able, notes, runtime)
    senders = ranking.senders(model.graph)
    vector = means.outputs[senders].sum(0)
    layer_rows: list[Pair] = []
    if layer is None:
        layer_rows = numbered({pair.prompt: pair for pair in means.prompts.queries}.values())
        layer = best_layer(model, layer_rows, vector, runtime.stage("layers"))

    outcomes, by_layer = _zero_shot(model, rows.held_out, vector, layer, made["seed"], runtime.unsaved())
    counts = {"prompts_used": len(means.prompts.solved), "layer_rows": len(layer_rows), "held_out": len(rows.held_out)}
    return Vector(
        values=vector.float().numpy(),
        layer=layer,
        heads=[model.graph.senders[sender] for sender in senders],
        gains=ranking.gains.float().numpy(),
        accuracy={name: float(own.mean()) for name, own in outcomes.items()} | {"in_context": in_context_accuracy},
        by_layer=by_layer.mean(1).tolist(),
        p_value=max(_sign_test(outcomes["vector"] - outcomes[name]) for name in ("without", "random")),
        made={**made, **counts, "notes": notes},
        able=able,
        on_solved={name: float(own[solves].mean()) for name, own in outcomes.items()} if able else None,
    )


def best_layer(model: HookedModel, queries: Sequence[Pair], vector: Tensor, runtime: Runtime = DEFAULT) -> int:
    """Return the layer after which the vector makes most bare queries right. Likelier answers break a tie."""

    def measure(out: Readout) -> Tensor:
        return torch.stack([out.correct, answer_chance(out)], 1)

    changes = [AddVector(layer, vector) for layer in range(len(model.layers))]
    scores = steer(model, queries, changes, measure, runtime, "Choosing the layer").mean(1).tolist()
    return max(range(len(scores)), key=lambda layer: scores[layer])


def _extract(
    model: HookedModel, rows: VectorRows, heads: int, able: bool, notes: list[str], runtime: Runtime
) -> tuple[Means, Ranking]:
    """Return the heads' means, over the prompts that the model gets right if it is able, and the heads' ranking."""
    if runtime.resume.load():  # state with no stage's name is that of every head on every prompt
        notes.append("This run had begun to rank heads on all its prompts, right or wrong, and was finished on them.")
        begun = all_means(model, rows.prompts, runtime)
        return begun, rank_heads(model, rows.prompts.shuffled, begun.heads, heads, runtime)

    wanted, drawn = len(rows.prompts.solved), len(rows.candidates.solved)
    means = None
    if able:
        means = right_means(model, rows.candidates, wanted, runtime.stage("means"))
        if means is None:
            notes.append(f"The model is right on none of {drawn} prompts, so wrong ones make the vector.")
        elif len(means.prompts.solved) < wanted:
            used = len(means.prompts.solved)
            notes.append(f"The model is right on {used} of {drawn} prompts, so only those make the vector.")
    if means is None:
        means = all_means(model, rows.prompts, runtime)
    rank = rank_shortlist if len(model.layers) * model.heads > MANY_HEADS else rank_heads
    return means, rank(model, means.prompts.shuffled, means.heads, heads, runtime.stage("gains"))


def _zero_shot(
    model: HookedModel, pairs: Sequence[Pair], vector: Tensor, layer: int, seed: int, runtime: Runtime
) -> tuple[dict[str, Tensor], Tensor]:
    """Return each pair's success with the vector and its controls (P,), and with it at each layer (L, P)."""
    noise = torch.randn(RANDOM_VECTORS, len(vector), generator=torch.Generator().manual_seed(seed))
    random = [AddVector(layer, direction * vector.norm() / direction.norm()) for direction in noise]
    at_each_layer = [AddVector(each, vector) for each in range(len(model.layers))]
    right = steer(model, pairs, [None, *random, *at_each_layer], lambda out: out.correct, runtime, "Trying the vector")
    without, with_random, by_layer = right.double().split([1, len(random), len(at_each_layer)])
    return {"vector": by_layer[layer], "without": without[0], "random": with_random.mean(0)}, by_layer


def _sign_test(gains: Tensor) -> float:
    """Return the chance that at least this many of the rows that changed would change for the better."""
    return float(stats.binom.sf(int((gains > 0).sum()) - 1, int((gains != 0).sum()), 0.5))
