"""Replies as figures with intervals, over all prompts and by kind."""

from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from scipy import stats

from wirework.assistant.graded_reply import GradedReply
from wirework.tracking.shares import share_interval

ALL = "all"
MEANS = ("divergence", "tokens")
SHARES = ("stopped", "right", "label", "curt", "loops", "endless", "broken")


@dataclass(frozen=True)
class Estimate:
    mean: float
    interval: tuple[float, float] | None
    """The 95% interval, over prompts: Student's for a mean, and Wilson's for a share. One prompt gives a mean none."""
    prompts: int


def estimate(replies: Sequence[GradedReply], figure: str) -> Estimate | None:
    """Return the mean of one field over the replies that have it."""
    values = [float(value) for reply in replies if (value := getattr(reply, figure)) is not None]
    if not values:
        return None
    count, mean = len(values), fmean(values)
    if figure in SHARES:
        return Estimate(mean, share_interval(round(sum(values)), count), count)
    if count == 1:
        return Estimate(mean, None, count)
    half = float(stats.t.ppf(0.975, count - 1) * stats.sem(values))
    return Estimate(mean, (max(mean - half, 0), mean + half), count)


def mean_of(replies: Sequence[GradedReply] | None, figure: str) -> float | None:
    found = estimate(replies or (), figure)
    return None if found is None else found.mean


def by_kind(replies: Sequence[GradedReply]) -> dict[str, list[GradedReply]]:
    kinds: dict[str, list[GradedReply]] = {}
    for reply in replies:
        kinds.setdefault(reply.kind, []).append(reply)
    return kinds


def summary(replies: Sequence[GradedReply]) -> dict[str, Any]:
    """Return every figure as plain values: those of all the prompts, and under `kinds` those of each kind."""

    def figures(some: Sequence[GradedReply]) -> dict[str, Any]:
        found = {figure: estimate(some, figure) for figure in (*MEANS, *SHARES)}
        return {figure: one and _plain(one) for figure, one in found.items()}

    return figures(replies) | {"kinds": {kind: figures(own) for kind, own in by_kind(replies).items()}}


def _plain(found: Estimate) -> dict[str, Any]:
    return {"mean": found.mean, "interval": found.interval and list(found.interval), "prompts": found.prompts}
