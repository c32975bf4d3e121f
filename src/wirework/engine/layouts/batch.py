"""A batch of pairs as two passes, with each token lined up against its counterfactual.

The *context* pass runs once and without gradients. It holds the counterfactuals, and any prefix that is cached. The
*main* pass holds the prompts and their answers. A *slot* is an index into a pass's flattened tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields, is_dataclass, replace
from itertools import takewhile
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from wirework.data.tokens import Pair
from wirework.model.anatomy import HookedModel
from wirework.model.hooks import Hooks

Span = Literal["differing", "paired", "all", "shared", "last"]
"""Which of a prompt's tokens must be in the main pass. A layout may put the others in the context pass.

`differing` leaves out the prefix that the prompt shares with its counterfactual. `paired`, for EAP-IG's many passes,
also leaves out the tokens that a shorter counterfactual gives no partner. Only these two run counterfactuals.
`shared` is `all`, but prompts that begin alike share those slots, so it suits only work that reads the answers.
"""
WITH_COUNTERFACTUALS = ("differing", "paired")


@dataclass(frozen=True)
class Inputs:
    """The tokens of one pass, as plain rows that are padded on the right, where a causal model never looks."""

    tokens: Tensor  # (B, W)
    positions: Tensor  # (B, W)
    real: Tensor  # (B * W,) false for padding

    @property
    def width(self) -> int:
        return self.tokens.shape[1]

    @property
    def cached(self) -> int:
        """How many columns of the context pass its tokens may attend to."""
        return 0

    def arguments(self, model: HookedModel, hooks: Hooks) -> dict[str, Any]:
        """Return the decoder's keyword arguments, and add any hooks that they need."""
        return {"input_ids": self.tokens}


@dataclass(frozen=True)
class Answers:
    """Every token of every answer, flattened. Each pair has C places for answers, right ones first."""

    reads: Tensor  # (M,) the main slots whose output predicts an answer's token
    read: Tensor  # for each token, which of the reads predicts it
    token: Tensor
    answer: Tensor  # for each token, its answer, as pair * C + place
    lengths: Tensor  # (P, C), zero for an empty place
    right: Tensor  # (P, C)
    longest: int

    @classmethod
    def of(cls, pairs: Sequence[Pair], chains: list[list[list[int]]]) -> "Answers":
        """`chains` has, for each pair and each of its answers, the slots that predict that answer's tokens."""
        places = max(len(own) for own in chains)
        steps = [
            (slot, token, p * places + place)
            for p, pair in enumerate(pairs)
            for place, answer in enumerate(pair.answers + pair.wrong)
            for at, (slot, token) in enumerate(zip(chains[p][place], answer, strict=True))
            if at not in pair.unscored
        ]
        slots, token, answer = as_indices(steps).unbind(1)
        reads, read = slots.unique(return_inverse=True)
        lengths = answer.bincount(minlength=len(pairs) * places).view(-1, places)
        right = torch.arange(places) < as_indices([[len(pair.answers)] for pair in pairs])
        return cls(reads, read, token, answer, lengths, right, int(lengths.max()))


@dataclass(frozen=True)
class Batch:
    context: Inputs | None
    main: Inputs
    answers: Answers
    owners: Tensor  # (B * W,) the pair of each main slot
    ends: Tensor  # (P,) the main slot of each prompt's last token
    paired: Tensor  # (N,) the main slots that have a counterfactual
    partners: Tensor  # (N,) where it is: in the context slots, then the main ones
    mirrored: bool = False
    """Whether each pair, given its counterfactual's embeddings, would repeat another pair's main pass exactly."""

    @property
    def borrows(self) -> bool:
        """Whether any partner may be in the main pass. It is not worth waiting for an accelerator to say."""
        return not self.partners.is_cpu or bool((self.partners >= self.context_slots).any())

    @property
    def context_slots(self) -> int:
        return self.context.tokens.numel() if self.context else 0

    @property
    def tokens(self) -> int:
        """The slots of both passes."""
        return self.context_slots + self.main.tokens.numel()

    def to(self, device: torch.device) -> "Batch":
        return _moved(self, device)

    def reordered(self, order: Tensor, real: Tensor) -> "Batch":
        """Return it with its paired tokens in this order. One that is not `real` is its own partner."""
        paired = self.paired[order]
        return replace(
            self, paired=paired, partners=torch.where(real, self.partners[order], self.context_slots + paired)
        )

    def mirror(self) -> tuple[Tensor, Tensor]:
        """In a mirrored batch, return the main slot of each paired token's partner, and each read's. (N,), (M,)"""
        slots, reads = self.partners - self.context_slots, self.answers.reads
        shifts = torch.zeros_like(self.owners).index_add(0, self.paired, slots - self.paired)
        return slots, torch.searchsorted(reads, reads + shifts[reads])


def shared_prefix(pair: Pair) -> int:
    """Return how many tokens a prompt begins with that its counterfactual does too. The last token never counts."""
    most = max(min(len(pair.prompt), len(pair.other)) - 1, 0)
    return next((i for i in range(most) if pair.prompt[i] != pair.other[i]), most)


def common_start(pairs: Sequence[Pair]) -> int:
    """Return how many tokens all the prompts begin with. The last token of a prompt never counts."""
    columns = zip(*(pair.prompt[:-1] for pair in pairs), strict=False)
    return len(list(takewhile(lambda tokens: len(set(tokens)) == 1, columns)))


def common_end(pairs: Sequence[Pair]) -> int:
    """Return how many tokens all the prompts end with. The first token of a prompt never counts."""
    return common_start([Pair(pair.prompt[::-1], ()) for pair in pairs])


def as_indices(values: Any) -> Tensor:
    return torch.from_numpy(np.array(values, dtype=np.int64))  # far quicker than torch.tensor on nested lists


def _moved(value: Any, device: torch.device) -> Any:
    if isinstance(value, Tensor):
        return value.to(device)
    if is_dataclass(value) and not isinstance(value, type):
        return replace(value, **{field.name: _moved(getattr(value, field.name), device) for field in fields(value)})
    return value
