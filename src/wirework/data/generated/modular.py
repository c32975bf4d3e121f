"""Addition modulo a number, the task on which grokking was found (Power et al. 2022)."""

from itertools import combinations_with_replacement
from random import Random

from wirework.data.example import Example


def split(modulus: int, train_share: float, seed: int) -> tuple[list[Example], list[Example]]:
    """Return every sum, split for training and validation. `a + b` goes with `b + a`, which would give it away."""
    pairs = list(combinations_with_replacement(range(modulus), 2))
    Random(f"modular {seed}").shuffle(pairs)
    cut = round(train_share * len(pairs))

    def rows(unordered: list[tuple[int, int]]) -> list[Example]:
        ordered = sorted({pair for a, b in unordered for pair in ((a, b), (b, a))})
        return [Example(f"{a} + {b} =", (str((a + b) % modulus),), where=f"modular, {a} + {b}") for a, b in ordered]

    return rows(pairs[:cut]), rows(pairs[cut:])
