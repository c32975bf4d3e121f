"""The test of two measurements of the same rows."""

from collections.abc import Sequence

import numpy as np
from scipy import stats

ROUNDING = 1e-9


def gain_p_value(before: Sequence[bool], after: Sequence[bool]) -> float:
    """Return the p-value of McNemar's exact test that more rows became right than became wrong."""
    differences = np.subtract(after, before, dtype=int)
    gained, lost = int(np.sum(differences == 1)), int(np.sum(differences == -1))
    return float(stats.binom.sf(gained - 1, gained + lost, 0.5))
