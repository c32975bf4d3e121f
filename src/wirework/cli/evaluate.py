from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import wirework
from wirework.cli.flags import with_options
from wirework.cli.shared import AsJson, DataName, OtherModel, show


@with_options()
def evaluate(
    circuit: Annotated[Path, Argument(help="A .circuit file, an eap-json file, or a .txt list of heads.")],
    data: DataName,
    model: OtherModel = None,
    edges: Annotated[
        int | None, Option(help="Keep this many.  [default: the circuit's own, or else the fewest that are faithful]")
    ] = None,
    metric: Annotated[str | None, Option(help="[default: logit-diff if rows have wrong answers, else nll]")] = None,
    ablation: Annotated[
        str | None, Option(help="interchange, mean, zero or resample.  [default: the circuit's]")
    ] = None,
    exact: Annotated[int, Option(help="Also cut this many of the strongest edges one at a time.")] = 0,
    edge: Annotated[list[str] | None, Option(help="Cut this edge alone instead, such as 'a9.h9->logits'.")] = None,
    out: Annotated[Path | None, Option(help="A folder for the result and its page.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Run a circuit on rows it was not found on, and show how faithful it is."""
    result = wirework.evaluate(
        circuit,
        data,
        model=model,
        edges=edges,
        metric=metric,
        ablation=ablation,
        exact=edge or exact,
        out=out,
        **options,
    )
    page = out / "report.html" if out else None
    show(result, as_json, page)
