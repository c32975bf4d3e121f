"""Checks for what would make a circuit mean little, such as a model that cannot do the task."""

from collections.abc import Callable, Sequence

import numpy as np
from torch import Tensor

from wirework.data.tokens import Pair
from wirework.engine.attribute import Scored
from wirework.engine.metrics import METRICS, Metric
from wirework.engine.precision import precision_notes
from wirework.errors import option, warn
from wirework.model.anatomy import HookedModel

LEAST_EFFECT = 0.01
"""A rise in loss, in nats, logits or probability, that is too small to explain."""
TOO_SURE = 0.98
"""The median probability of the right answer from which plain EAP is not to be trusted. See docs/reference.md."""
CONFIDENCE: dict[str, Callable[[Tensor], Tensor]] = {
    "nll": lambda losses: (-losses).exp(),
    "choice": lambda losses: (-losses).exp(),
    "prob-diff": lambda losses: -losses,
}
"""The metrics that saturate, and the least probability of the right answer that each one's losses imply."""


def chance(pairs: Sequence[Pair]) -> float:
    """Return the accuracy of guessing. Without wrong answers, a guess is one of the whole vocabulary."""
    shares = [len(pair.answers) / len(pair.answers + pair.wrong) if pair.wrong else 0 for pair in pairs]
    return float(np.mean(shares))


def within_guessing(accuracy: float, guess: float, rows: int) -> bool:
    """Whether an accuracy is within a standard error of guessing, or next to nothing."""
    return bool(accuracy <= max(guess + (guess * (1 - guess) / rows) ** 0.5, 0.05))


def saturation(metric: Metric, steps: int, losses: Tensor) -> list[str]:
    """Warn if the model is too sure for plain EAP, and return the warning.

    The gradient of a metric made of probabilities vanishes as they near 1, though the counterfactual matters no less.
    """
    if steps or metric.name not in CONFIDENCE:
        return []
    confidence = CONFIDENCE[metric.name](losses).median().item()
    if confidence < TOO_SURE:
        return []
    note = (
        f"The model is too sure of its answers for plain EAP (a probability of {confidence:.3f} or more on half of the "
        f"rows): the gradient of {metric.name} nearly vanishes, so the scores are small and noisy. "
        f"Use {option('method', 'eap-ig')}."
    )
    return [warn(note)]


def diagnose_scores(model: HookedModel, pairs: Sequence[Pair], metric: Metric, steps: int, scored: Scored) -> list[str]:
    """Warn of what would make these edge scores mean little, and return the warnings."""
    notes = saturation(metric, steps, scored.losses)
    effect = None if notes else whole_effect(model, scored)  # saturated scores say nothing of it
    notes += diagnose_task(model, metric.fit(pairs), scored.correct, effect, metric, steps)
    if not model.graph.traits.gradients_rank_well:
        notes.append(warn(poor_ranking()))
    return notes


def whole_effect(model: HookedModel, scored: Scored) -> float | None:
    """Estimate the rise in loss under the whole counterfactual, from the edges into the logits, if there are any."""
    if not model.graph.cuts_every_route:
        return None
    return scored.sums[:, model.graph.into_logits].sum().item() / len(scored.losses)


def poor_ranking() -> str:
    """Return the note for a graph whose edges gradients do not rank well."""
    advice = f"Use {option('method', 'refine')}, or {option('graph', 'gated')}."
    return f"Gradients rank the paper split's edges poorly. {advice}"


def diagnose_task(
    model: HookedModel,
    pairs: Sequence[Pair],
    correct: Tensor,
    effect: float | None,
    metric: Metric = METRICS["nll"],
    steps: int = 1,
) -> list[str]:
    """Warn of what would make any circuit of these rows mean little, and return the warnings.

    `effect` is the rise in loss when every edge is cut. Half precision is tried with this metric and these steps.
    """
    notes = []
    accuracy, guess = correct.float().mean().item(), chance(pairs)
    if within_guessing(accuracy, guess, len(pairs)):
        against = f" (guessing gives {guess:.0%})" if guess else ""
        notes.append(f"The model is right on {accuracy:.0%} of rows{against}, so its circuit may mean little.")
    if effect is not None and effect <= LEAST_EFFECT:
        notes.append("The counterfactuals do not seem to make the metric worse, so the circuit may mean little.")
    notes += precision_notes(model, pairs, metric, steps)
    return [warn(note) for note in notes]
