"""Replies as figures with intervals, over all prompts and by kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import Any

from scipy import special

from wirework.assistant.reply import Reply

ALL = "all"
MEANS = ("divergence", "tokens")
SHARES = ("stopped", "right", "label", "curt", "loops", "endless", "broken")


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float] | None
    """The 95% interval, over prompts: Student's for a mean, and Wilson's for a share. One prompt gives a mean none."""
    prompts: int


def estimate(replies: Sequence[Reply], figure: str) -> Estimate | None:
    """Return the mean of one field over the replies that have it."""
    values = [float(value) for reply in replies if (value := getattr(reply, figure)) is not None]
    if not values:
        return None
    count, mean = len(values), fmean(values)
    if figure in SHARES:
        z = float(special.ndtri(0.975))
        centre = (count * mean + z**2 / 2) / (count + z**2)
        half = z * (count * mean * (1 - mean) + z**2 / 4) ** 0.5 / (count + z**2)
        return Estimate(mean, (max(centre - half, 0), min(centre + half, 1)), count)
    if count == 1:
        return Estimate(mean, None, count)
    half = float(special.stdtrit(count - 1, 0.975)) * stdev(values) / count**0.5
    return Estimate(mean, (max(mean - half, 0), mean + half), count)


def mean_of(replies: Sequence[Reply] | None, figure: str) -> float | None:
    found = estimate(replies or (), figure)
    return None if found is None else found.mean


def by_kind(replies: Sequence[Reply]) -> dict[str, list[Reply]]:
    kinds: dict[str, list[Reply]] = {}
    for reply in replies:
        kinds.setdefault(reply.kind, []).append(reply)
    return kinds


def summary(replies: Sequence[Reply]) -> dict[str, Any]:
    """Return every figure as plain values: those of all the prompts, and under `kinds` those of each kind."""

    def figures(some: Sequence[Reply]) -> dict[str, Any]:
        found = {figure: estimate(some, figure) for figure in (*MEANS, *SHARES)}
        return {figure: one and _plain(one) for figure, one in found.items()}

    return figures(replies) | {"kinds": {kind: figures(own) for kind, own in by_kind(replies).items()}}


def _plain(found: Estimate) -> dict[str, Any]:
    return {"mean": found.mean, "interval": found.interval and list(found.interval), "prompts": found.prompts}
