from pathlib import Path
from typing import Annotated, Any

from typer import Option

import wirework
from wirework.cli.flags import given, with_options
from wirework.cli.shared import AsJson, DataName, ModelName, show


@with_options()
def stability(
    model: ModelName,
    data: DataName,
    out: Annotated[Path, Option(help="The folder for the result and its page.")],
    by: Annotated[str, Option(help="first-letter, length, split-half or a column's name.")] = "first-letter",
    method: Annotated[str, Option(help="eap-ig or eap.")] = "eap-ig",
    metric: Annotated[str, Option(help="nll, logit-diff, prob-diff, choice or kl.")] = "nll",
    steps: Annotated[int | None, Option(help="Steps of eap-ig.  [default: 5]")] = None,
    kernel: Annotated[str, Option(help="spearman, cosine or overlap.")] = "spearman",
    top: Annotated[int | None, Option(help="The edges that overlap compares.  [default: 200]")] = None,
    include_self: Annotated[bool, Option("--include-self", help="Count each subtask with itself too.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Measure how far the circuits of a task's subtasks agree."""
    options |= given(steps=steps, top=top)
    result = wirework.stability(
        model,
        data,
        by=by,
        method=method,
        metric=metric,
        kernel=kernel,
        include_self=include_self,
        out=out,
        **options,
    )
    show(result, as_json, out / "report.html")
