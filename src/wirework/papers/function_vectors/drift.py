"""How far a task's vector and its senders have moved between two checkpoints (Raja et al., Proposition 4.1)."""

from dataclasses import dataclass

from torch import Tensor

from wirework.papers.function_vectors.extract import function_vector


@dataclass(frozen=True)
class SenderOutputs:
    """Every sender's output at the last token of the same prompts. (P, S, D) each"""

    solved: Tensor
    shuffled: Tensor

    @property
    def contrast(self) -> Tensor:
        """Equation 2's vector: what solved rows add to the final stream, beyond shuffled ones. (D,)"""
        return self.solved.sum(1).mean(0) - self.shuffled.sum(1).mean(0)


def fv_drift(then: Tensor, now: Tensor, senders: Tensor) -> float:
    """Return the distance between two function vectors on the same heads, from the outputs on solved prompts."""
    return float((function_vector(now, senders) - function_vector(then, senders)).norm())


def circuit_drift(then: SenderOutputs, now: SenderOutputs) -> float:
    """Return Delta, on each sender's own output as in the proof. Equation 3 misprints it with the whole model's."""
    moved = (now.solved - then.solved, now.shuffled - then.shuffled)
    return float(sum(change.square().sum((1, 2)).mean() for change in moved)) ** 0.5


def both_sides(then: SenderOutputs, now: SenderOutputs) -> tuple[float, float]:
    """Return how far Equation 2's vector moved, and the most that the proof allows: 2 sqrt(senders) Delta."""
    return float((now.contrast - then.contrast).norm()), 2 * then.solved.shape[1] ** 0.5 * circuit_drift(then, now)
