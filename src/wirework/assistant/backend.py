"""How a model is reached. A snapshot needs no more than this, so a served model can stand in for a loaded one."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

from wirework.assistant.chat import Cue, Prompt, Reply
from wirework.assistant.predictions import Predictions


@dataclass(frozen=True)
class Question:
    prompt: Prompt
    limit: int
    """The most tokens that the reply may take."""
    number: int
    """Decides the random draws of a model that samples. Every model gets the same number for the same prompt."""
    begun: tuple[int, ...] = ()
    """The tokens that the model wrote under a lower limit, which it need not write again."""


class Movement(NamedTuple):
    """How far a model's predictions have moved along one of the reference's replies."""

    divergence: float
    spans: tuple[tuple[int, int], ...]
    """The characters of that reply at whose tokens they moved most."""


class Backend(Protocol):
    @property
    def name(self) -> str: ...

    def replies(self, questions: Sequence[Question]) -> list[Reply]:
        """Return the model's reply to each, as it would give it to its user."""

    def own_prompts(self, count: int, seed: Sequence[int]) -> list[Prompt]:
        """Return up to `count` different prompts that the model writes itself."""

    def finished(self, cues: Sequence[Cue], seed: Sequence[int]) -> list[str]:
        """Return each cue's start, with what the model writes after it in a user's turn, or "" if it cannot."""

    def predictions(self, prompts: Sequence[Prompt], replies: Sequence[Reply]) -> Predictions | None:
        """Return what the model expected along the start of its own replies, or None if it does not show that."""

    def movements(self, prompts: Sequence[Prompt], reference: Predictions) -> list[Movement] | None:
        """Return how far the model is from the reference along each of those replies, or None if it cannot tell."""
