"""What is measured of a task at a milestone, and the reference that its drift is measured from."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from wirework.assistant.defence.strategy import State, Strategy
from wirework.assistant.defence.train_task import CHOICE
from wirework.circuit.circuit import Circuit, Scores
from wirework.engine.diagnostics import chance
from wirework.engine.record import last_token
from wirework.engine.score import Score
from wirework.engine.steer import holding
from wirework.model.anatomy import HookedModel
from wirework.papers.forgetting.tasks import MeasuredTask
from wirework.papers.function_vectors.drift import SenderOutputs, both_sides, circuit_drift, fv_drift
from wirework.papers.function_vectors.extract import function_vector, rank_heads
from wirework.similarity.kernels import cosine, retention
from wirework.similarity.measure import Recipe, score_blocks, summarise
from wirework.tracking.accuracy import forced_accuracy, measure_accuracy

LOST_EDGES = 8
REPLY_CHARACTERS = 40


@dataclass(frozen=True)
class Reference:
    """The state of a task when it had just been learned, or until then before any training."""

    scores: Tensor  # (E,)
    senders: Tensor
    """The heads of its function vector."""
    solved: Tensor  # (P, S, D)
    shuffled: Tensor

    def retention(self, circuit: Circuit) -> float:
        return retention(self.scores.numpy(), circuit.scores)

    def cosine(self, circuit: Circuit) -> float:
        return cosine(self.scores.numpy(), circuit.scores)

    def lost(self, circuit: Circuit) -> list[dict[str, Any]]:
        """Return the edges that helped, and whose share of all the scores' size has fallen most."""
        then, now = _shares(self.scores.numpy()), _shares(circuit.scores)
        fall = then - now.clip(min=0)
        edges = [edge for edge in np.argsort(-fall, kind="stable")[:LOST_EDGES] if fall[edge] > 0]
        return [
            {"edge": circuit.graph.edge_name(edge), "then": float(then[edge]), "now": float(now[edge])}
            for edge in edges
        ]


def _shares(scores: Scores) -> Scores:
    return scores / (np.abs(scores).sum() or 1)


References = dict[int, Reference]
"""Each task's reference, by its place in the sequence."""


def flatten(references: References) -> State:
    """Return the references as named tensors, which can be stored."""
    return {f"{place}/{name}": value for place, own in references.items() for name, value in vars(own).items()}


def unflatten(state: Mapping[str, Tensor]) -> References:
    """Return the references that `flatten` was given."""
    places = sorted({int(key.partition("/")[0]) for key in state})
    return {place: Reference(*(state[f"{place}/{name}"] for name in Reference.__annotations__)) for place in places}


def read_task(
    model: HookedModel, task: MeasuredTask, strategy: Strategy, score: Score, reference: Reference | None
) -> tuple[dict[str, Any], Reference, Circuit]:
    """Return a task's figures, its reference and its circuit. Without a reference, the model as it is becomes one.

    Drift is measured with the strategy's hooks off.
    """
    runtime = strategy.runtime.quiet()
    recipe = Recipe(task.train.metric, task.probe.settings["by"], score)
    with strategy.holding(model):
        accuracy = measure_accuracy(model, task.probe.encoder, task.test.examples, runtime)
        skill = forced_accuracy(model, task.probe.encoder, task.test.examples, accuracy, runtime)
        scored = score_blocks(model, task.probe, recipe, runtime)
    found = summarise(model, task.probe, recipe, scored, [])
    solved = last_token(model, task.prompts.solved, runtime)
    now = SenderOutputs(solved.outputs, last_token(model, task.prompts.shuffled, runtime).outputs)
    if reference is None:
        ranking = rank_heads(model, task.prompts.shuffled, solved.heads.mean(0), strategy.settings.heads, runtime)
        reference = Reference(
            torch.from_numpy(found.circuit.scores), ranking.senders(model.graph), now.solved, now.shuffled
        )
    then = SenderOutputs(reference.solved, reference.shuffled)
    moved, bound = both_sides(then, now)
    reading = {
        "accuracy": accuracy.likelihood if task.train.metric is CHOICE else accuracy.generation,
        "likelihood": accuracy.likelihood,
        "skill": skill,
        "commonest_reply": _commonest(accuracy.replies),
        "majority": accuracy.majority,
        "chance": accuracy.chance,
        "probe_chance": chance(task.train.metric.fit(task.probe.pairs)),
        "probe_accuracy": float(scored.correct.double().mean()),
        "loss": float(scored.losses.mean()),
        "stability": found.stability,
        "overlap": found.overlap,
        "ceiling": found.ceiling,
        "interval": list(found.interval),
        "retention": reference.retention(found.circuit),
        "cosine": reference.cosine(found.circuit),
        "fv_drift": fv_drift(then.solved, now.solved, reference.senders),
        "fv_length": float(function_vector(then.solved, reference.senders).norm()),
        "circuit_drift": circuit_drift(then, now),
        "contrast_drift": moved,
        "bound": bound,
    }
    return reading, reference, found.circuit


def vector_controls(model: HookedModel, task: MeasuredTask, strategy: Strategy) -> dict[str, float]:
    """Return the accuracy with the strategy's heads held at zero, and at random values of the same lengths."""
    generator = torch.Generator().manual_seed(strategy.seed)
    zero, random = [], []
    for head in strategy.held():
        noise = torch.randn(len(head.value), generator=generator).to(head.value)
        zero.append(replace(head, value=torch.zeros_like(head.value)))
        random.append(replace(head, value=noise * head.value.norm() / noise.norm()))
    found = {}
    for name, heads in {"zero": zero, "random": random}.items():
        with holding(model, heads):
            accuracy = measure_accuracy(model, task.probe.encoder, task.test.examples, strategy.runtime)
        found[name] = accuracy.generation
    return found


def _commonest(replies: Sequence[str]) -> dict[str, Any]:
    """Return the first line that the model writes most often, and the share of rows for which it does."""
    lines = Counter(reply.strip().partition("\n")[0][:REPLY_CHARACTERS] for reply in replies)
    text, rows = lines.most_common(1)[0]
    return {"text": text, "share": rows / len(replies)}
