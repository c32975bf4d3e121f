"""All that is read of one probe at one step."""

from dataclasses import dataclass
from typing import Any

OWN_CEILING = "same"
ABOUT_CEILING = (
    f"The ceiling is the stability of random subtasks, and so the {OWN_CEILING} where subtasks are random halves."
)


@dataclass(frozen=True, kw_only=True)
class Measurement:
    """All that was read of one probe at one step. The figures of a circuit are None where none was read.

    Attributes:
        stability: How far the circuits of the probe's subtasks agree.
        overlap: The share of their strongest edges that two subtasks have in common.
        interval: The 95% interval of `stability`.
        standard_error: The standard error of `stability`.
        ceiling: The stability of random subtasks. It is None where the subtasks are random halves already.
        p_value: Whether the subtasks agree less than random ones would.
        losses: Each row's loss, so that two steps can be compared in pairs.
        right: Whether each row is right.
        likelihood_accuracy: The accuracy of the scoring pass. It is `accuracy`, unless generation grades rows.
        retention: The rank correlation of the circuit with the reference step's.
        cosine: The cosine between the same two circuits, which their strongest edges decide.
        prefers: Whether, on each row, a right answer is likelier than the wrong ones, whatever the model would write.
    """

    stability: float | None = None
    overlap: float | None = None
    interval: tuple[float, float] | None = None
    standard_error: float | None = None
    ceiling: float | None = None
    p_value: float | None = None
    losses: tuple[float, ...]
    right: tuple[bool, ...]
    likelihood_accuracy: float
    retention: float | None = None
    cosine: float | None = None
    prefers: tuple[bool, ...] = ()

    @property
    def loss(self) -> float:
        return sum(self.losses) / len(self.losses)

    @property
    def accuracy(self) -> float:
        return sum(self.right) / len(self.right)

    @property
    def preference(self) -> float | None:
        return sum(self.prefers) / len(self.prefers) if self.prefers else None

    @property
    def has_circuit(self) -> bool:
        return self.stability is not None

    @property
    def ceiling_text(self) -> str:
        if not self.has_circuit:
            return "-"
        return OWN_CEILING if self.ceiling is None else f"{self.ceiling:z.2f}"

    def to_json(self) -> dict[str, Any]:
        """Return every figure, with means in the place of those that are kept row by row."""
        figures = {name: value for name, value in vars(self).items() if name not in ("losses", "right", "prefers")}
        interval = None if self.interval is None else list(self.interval)
        return figures | {
            "interval": interval,
            "loss": self.loss,
            "accuracy": self.accuracy,
            "preference": self.preference,
        }
