from typing import Annotated, Any

from typer import Option

import wirework
from wirework.cli.flags import given, with_options
from wirework.cli.shared import AsJson, DataName, ModelName, show


@with_options()
def preview(
    model: ModelName,
    data: DataName,
    by: Annotated[str | None, Option(help="As for stability.  [default: first-letter]")] = None,
    method: Annotated[str, Option(help="eap-ig or eap.")] = "eap-ig",
    metric: Annotated[str, Option(help="nll, logit-diff, prob-diff, choice or kl.")] = "nll",
    steps: Annotated[int | None, Option(help="Steps of eap-ig.  [default: 5]")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show how the rows are read, and what a run will cost. No weights load."""
    show(wirework.preview(model, data, by=by, method=method, metric=metric, **given(steps=steps), **options), as_json)
