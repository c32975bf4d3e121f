"""The interval of a share."""

from functools import cache

from scipy import stats


@cache
def share_interval(hits: int, count: int) -> tuple[float, float]:
    """Return Wilson's 95% interval."""
    low, high = stats.binomtest(hits, count).proportion_ci(method="wilson")
    return float(low), float(high)
