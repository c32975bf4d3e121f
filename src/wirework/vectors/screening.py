"""Which in-context prompts the model gets right. As in Todd et al., a vector is made from those alone."""

from collections import Counter
from collections.abc import Sequence

from torch import Tensor

from wirework.data.tokens import Pair
from wirework.engine.doubts import chance, within_guessing
from wirework.engine.steer import steer
from wirework.model.model import Model
from wirework.progress import Progress, silent
from wirework.store.resume import NOWHERE, Resume
from wirework.vectors.prompts import Prompts
from wirework.vectors.vector import LEAST_IN_CONTEXT


def answered_right(
    model: Model,
    pairs: Sequence[Pair],
    budget: int | None = None,
    progress: Progress = silent,
    resume: Resume = NOWHERE,
) -> Tensor:
    """Whether the untouched model is right on each prompt. (P,)"""
    return steer(model, pairs, [None], lambda out: out.correct, budget, progress, resume, "Asking in context")[0]


def right_prompts(
    model: Model,
    candidates: Prompts,
    count: int,
    budget: int | None = None,
    progress: Progress = silent,
    resume: Resume = NOWHERE,
) -> Prompts:
    """The first `count` candidates that the model gets right. There may be fewer, or none."""
    places, tried = list[int](), 0
    while len(places) < count and tried < len(candidates.solved):
        pairs = candidates.solved[tried : tried + count - len(places)]
        right = answered_right(model, pairs, budget, progress, resume.stage(f"from-{tried}"))
        places += [tried + place for place in right.nonzero().flatten().tolist()]
        tried += len(pairs)
    return candidates.take(places)


def guessing(pairs: Sequence[Pair]) -> float:
    """The accuracy of a random choice or of always giving the commonest answer, whichever is higher."""
    answers = Counter(answer for pair in pairs for answer in pair.answers)
    return max(chance(pairs), max(answers.values()) / len(pairs))


def can_do(accuracy: float, pairs: Sequence[Pair]) -> bool:
    """Whether this accuracy on in-context prompts shows that the model can do their task."""
    return accuracy >= LEAST_IN_CONTEXT and not within_guessing(accuracy, guessing(pairs), len(pairs))
