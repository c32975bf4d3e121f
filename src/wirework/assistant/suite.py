"""What every model of a comparison is asked."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from wirework.data.everyday import Prompt
from wirework.inputs.probe import short_hash


@dataclass(frozen=True)
class Suite:
    prompts: Sequence[Prompt]
    own: int
    """How many more prompts the reference writes itself."""
    chat: bool
    seed: int = 0
    labels: Collection[str] = ()
    max_tokens: int | None = None
    generate: bool = True
    """Whether later models write replies, or are only scored along the reference's."""

    @property
    def fingerprint(self) -> str:
        asked = [(prompt.text, prompt.kind, prompt.pattern) for prompt in self.prompts]
        return short_hash((asked, self.own, self.seed, self.max_tokens))
