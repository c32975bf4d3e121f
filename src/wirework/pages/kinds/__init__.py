"""What each kind of result shows. A new kind is one file here, and one line in KINDS."""

from importlib import import_module
from typing import Any, Protocol, cast

from matplotlib.figure import Figure

from wirework.errors import InputError
from wirework.pages.groups import Labels
from wirework.pages.sections import Chapter


class Kind(Protocol):
    def chapter(self, result: Any, labels: Labels) -> Chapter: ...

    def figures(self, result: Any, labels: Labels, edges: int) -> dict[str, Figure]: ...


# By name, so that drawing a circuit does not import what training needs.
KINDS = {
    "Circuit": "circuit",
    "Comparison": "comparison",
    "Evaluation": "evaluation",
    "Explanation": "explanation",
    "EdgeScores": "positions",
    "Stability": "stability",
    "History": "history",
    "Repair": "repair",
    "Blame": "blame",
    "Forgetting": "forgetting",
    "Vector": "vector",
    "Skills": "skills",
}


def kind_of(result: object) -> Kind:
    name = type(result).__name__
    if name not in KINDS or not type(result).__module__.startswith("wirework."):
        raise InputError(f"Cannot show a {name}. Give one of: {', '.join(KINDS)}.")
    return cast(Kind, import_module(f"{__name__}.{KINDS[name]}"))
