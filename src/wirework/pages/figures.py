"""A result's figures, each sized for one column of a paper."""

from matplotlib.figure import Figure

from wirework.errors import InputError, option
from wirework.pages.groups import Labels
from wirework.pages.kinds import kind_of


def figures(result: object, *, labels: Labels | None = None, edges: int = 40) -> dict[str, Figure]:
    """Return the figures by name. `labels` names groups of heads, and `edges` is how many edges to draw."""
    if edges < 1:
        raise InputError(f"{option('edges')} must be at least 1, and is {edges}.")
    return kind_of(result).figures(result, labels or {}, edges)
