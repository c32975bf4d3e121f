"""Pages and figures."""

import os
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from wirework.api.stored import load
from wirework.circuit.circuit import Circuit
from wirework.inputs.declared import PathLike
from wirework.pages import figures as drawing
from wirework.pages.groups import Labels
from wirework.pages.page import MARK, render
from wirework.similarity.comparison import compare
from wirework.store.atomic import write_text
from wirework.store.outputs import require_marked


def report(*results: Any, out: PathLike = "report.html", labels: Labels | None = None, model: Any = None) -> Path:
    """Write results as one page that works offline. Two circuits of one graph are compared.

    Args:
        *results: Results, their files or folders, or lists of heads.
        out: The page to write.
        labels: Names for groups of heads, such as `{"name mover": ["a9.h6", "a9.h9"]}`.
        model: The model, which is needed only for a list of heads.

    Returns:
        The path of the page.

    Example:
        >>> circuit = ww.find(model, "addition", limit=4, edges=20)
        >>> ww.report(circuit, out="addition.html").name
        'addition.html'
    """
    require_marked(Path(out), MARK)
    opened = [_opened(result, model) for result in results]
    are_two_circuits = len(opened) == 2 and all(isinstance(result, Circuit) for result in opened)
    if are_two_circuits and opened[0].graph == opened[1].graph:
        opened = [compare(*opened)]
    write_text(Path(out), render(*opened, labels=labels))
    return Path(out)


def figures(result: Any, *, labels: Labels | None = None, edges: int = 40) -> dict[str, Figure]:
    """Draw a result's figures, each sized for one column of a paper.

    Args:
        result: A result, or its file or folder.
        labels: Names for groups of heads, such as `{"name mover": ["a9.h6", "a9.h9"]}`.
        edges: How many of a circuit's strongest edges to draw.

    Returns:
        The matplotlib figures by name.

    Example:
        >>> list(ww.figures(ww.find(model, "addition", limit=4), edges=10))
        ['circuit', 'heads']
    """
    return drawing.figures(_opened(result), labels=labels, edges=edges)


def _opened(result: Any, model: Any = None) -> Any:
    return load(result, model=model) if isinstance(result, str | os.PathLike | list) else result
