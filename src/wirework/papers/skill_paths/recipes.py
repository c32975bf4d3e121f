"""A recipe is a set of defaults for a study. Any of them can be given another value."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Recipe:
    graph: str = "heads"
    bos: bool = True
    method: str = "eap"
    share: float = 0.015
    background: str = "own"
    per_sample: bool = False
    clusters: int = 1
    null: bool = True


RECIPES = {
    "default": Recipe(),
    # As in the code of Chen et al., whose circuits keep 5% to 17% of the edges. The clusters have their own null.
    "authors": Recipe("paper", False, "top-token", 0.1, "continued", per_sample=True, clusters=2, null=False),
}
