from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import wirework
from wirework.cli.flags import with_options
from wirework.cli.shared import AsJson, DataName, OtherModel, show


@with_options()
def explain(
    circuit: Annotated[Path, Argument(help="A .circuit file, an eap-json file, or a .txt list of heads.")],
    data: DataName,
    model: OtherModel = None,
    nodes: Annotated[int, Option(help="Explain this many of the strongest heads and MLPs.")] = 24,
    node: Annotated[list[str] | None, Option(help="Explain this one instead, such as a9.h6. Repeat for more.")] = None,
    edges: Annotated[
        int | None, Option(help="Keep this many.  [default: the circuit's own, or else the fewest that are faithful]")
    ] = None,
    out: Annotated[Path | None, Option(help="A folder for the result and its page.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show what a circuit's heads and MLPs do, and the rows it fails on."""
    result = wirework.explain(circuit, data, model=model, nodes=node or nodes, edges=edges, out=out, **options)
    show(result, as_json, out / "report.html" if out else None)
