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
    """Write results, or their paths, as one offline page. Two circuits of one graph are compared."""
    require_marked(Path(out), MARK)
    opened = [_opened(result, model) for result in results]
    if len(opened) == 2 and all(isinstance(x, Circuit) for x in opened) and opened[0].graph == opened[1].graph:
        opened = [compare(*opened)]
    write_text(Path(out), render(*opened, labels=labels))
    return Path(out)


def figures(result: Any, *, labels: Labels | None = None, edges: int = 40) -> dict[str, Figure]:
    """A result's matplotlib figures by name, each for one column of a paper."""
    return drawing.figures(_opened(result), labels=labels, edges=edges)


def _opened(result: Any, model: Any = None) -> Any:
    return load(result, model=model) if isinstance(result, str | os.PathLike | list) else result
