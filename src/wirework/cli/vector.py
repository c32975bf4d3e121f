from pathlib import Path
from typing import Annotated, Any

from typer import Option

import wirework
from wirework.cli.flags import COMMON, given, with_options
from wirework.cli.shared import AsJson, DataName, ModelName, show


@with_options(*(name for name in COMMON if name != "graph"))
def vector(
    model: ModelName,
    data: DataName,
    out: Annotated[Path, Option(help="The vector's file.")],
    shots: Annotated[int | None, Option(help="Solved rows in each in-context prompt.  [default: 10]")] = None,
    prompts: Annotated[int | None, Option(help="In-context prompts to average over.  [default: 32]")] = None,
    heads: Annotated[int | None, Option(help="Heads to sum.  [default: 10]")] = None,
    layer: Annotated[int | None, Option(help="Add it after this layer.  [default: the best on other rows]")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Extract a task's function vector, and try it with no example in the prompt."""
    options |= given(shots=shots, prompts=prompts, heads=heads, layer=layer)
    show(wirework.vector(model, data, out=out, **options), as_json, out)
