"""How a circuit was made, as typed fields. A result stores the same facts, and others, in its `made`."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any

HEAD_LIST = "listed heads"
"""The method that a circuit records when it was made from a list of heads."""
EDGE_LIST = "listed edges"
"""And from a list with edges in it, or from a list of heads whose edges were then edited."""
LEARNED_METHODS = ("edge-pruning", "discogp")


@dataclass(frozen=True)
class Provenance:
    """The entries of `made` that decide how a circuit is used later. A circuit from elsewhere may have none."""

    model: str | None = None
    adapter: str | None = None
    base: str | None = None
    tokenizer: str | None = None
    model_fingerprint: str | None = None
    data: str | None = None
    method: str | None = None
    metric: str | None = None
    ablation: str = "interchange"
    agree_on: str | None = None
    """For `scrubbing`, the column on which resampled rows agree."""
    weights_kept: float | None = None
    """The share of the model's weights that its masks keep, if it has masks on weights."""

    @classmethod
    def of(cls, made: Mapping[str, Any]) -> "Provenance":
        return cls(**{field.name: made[field.name] for field in fields(cls) if field.name in made})

    @property
    def is_learned(self) -> bool:
        """Whether the scores are the chances that masks are open, rather than changes in a loss."""
        return self.method in LEARNED_METHODS

    @property
    def score_is(self) -> str | None:
        """What an edge's score is, unless it is a change in the loss."""
        if self.method == "refine":
            return "one over its rank"
        if self.method == "top-token":
            return "its slope while the circuit was cut, scaled"
        return "the chance that its mask is open" if self.is_learned else None

    @property
    def maximises_task(self) -> bool:
        """Whether its edges were chosen to do the task as well as they can, and not as the model does."""
        return self.method == "refine" and self.metric != "kl"

    @property
    def is_judged_by_accuracy(self) -> bool:
        """Whether the method's authors judge a circuit by its accuracy and its complement's, not by faithfulness."""
        return self.method == "discogp"

    @property
    def is_head_list(self) -> bool:
        return self.method == HEAD_LIST
