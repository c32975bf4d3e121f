"""Which in-context prompts the model gets right. As in Todd et al., a vector is made from those alone."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from wirework.data.tokens import Pair
from wirework.engine.diagnostics import chance, within_guessing
from wirework.engine.predict import predict_alike
from wirework.engine.record import last_token
from wirework.model.anatomy import HookedModel
from wirework.papers.function_vectors.prompts import Prompts
from wirework.papers.function_vectors.vector import LEAST_IN_CONTEXT
from wirework.runtime.runtime import DEFAULT, Runtime

AT_A_TIME = 8
"""How many prompts are run between reports of progress."""


@dataclass(frozen=True)
class Means:
    """Some prompts, and the model's mean state at the last token of their solved forms."""

    prompts: Prompts
    heads: Tensor  # (L, H, Z)
    outputs: Tensor  # (S, D)


def answered_right(model: HookedModel, groups: Sequence[Sequence[Pair]], runtime: Runtime = DEFAULT) -> Tensor:
    """Return whether the untouched model is right on each prompt. The prompts of a group begin alike. (P,)"""
    found = runtime.resume.load()
    with runtime.resume.saving() as keep:
        for number in range(len(found), len(groups)):
            right = predict_alike(model, groups[number], lambda out: out.correct, runtime)
            found = found | {str(number): right.numpy()}
            keep(found)
            runtime.progress("Asking in context", len(found), len(groups))
    return torch.cat([torch.from_numpy(found[str(number)]) for number in range(len(groups))])


def right_means(model: HookedModel, candidates: Prompts, count: int, runtime: Runtime = DEFAULT) -> Means | None:
    """Return the means over the first `count` candidates that the model gets right, or fewer. None if it gets none."""
    state = {"right": torch.zeros(0, dtype=torch.bool), "heads": torch.zeros(()), "outputs": torch.zeros(())}
    state |= {name: torch.from_numpy(array) for name, array in runtime.resume.load().items()}
    with runtime.resume.saving() as keep:
        while True:
            found, tried = int(state["right"].sum()), len(state["right"])
            if found >= count or tried >= len(candidates.solved):
                break
            runtime.progress("Taking means", found, count)
            seen = last_token(model, candidates.solved[tried : tried + min(count - found, AT_A_TIME)], runtime)
            state = {
                "right": torch.cat([state["right"], seen.correct]),
                "heads": state["heads"] + seen.heads[seen.correct].sum(0),
                "outputs": state["outputs"] + seen.outputs[seen.correct].sum(0),
            }
            keep({name: value.numpy() for name, value in state.items()})
    runtime.progress("Taking means", count, count)
    if not found:
        return None
    places = state["right"].nonzero().flatten().tolist()
    return Means(candidates.take(places), state["heads"] / found, state["outputs"] / found)


def all_means(model: HookedModel, prompts: Prompts, runtime: Runtime = DEFAULT) -> Means:
    """Return the means over every prompt, right or wrong."""
    seen = last_token(model, prompts.solved, runtime)
    return Means(prompts, seen.heads.mean(0), seen.outputs.mean(0))


def guessing(pairs: Sequence[Pair]) -> float:
    """Return the accuracy of a random choice or of always giving the commonest answer, whichever is higher."""
    answers = Counter(answer for pair in pairs for answer in pair.answers)
    return max(chance(pairs), max(answers.values()) / len(pairs))


def can_do(accuracy: float, pairs: Sequence[Pair]) -> bool:
    """Return whether this accuracy on in-context prompts shows that the model can do their task."""
    return accuracy >= LEAST_IN_CONTEXT and not within_guessing(accuracy, guessing(pairs), len(pairs))
