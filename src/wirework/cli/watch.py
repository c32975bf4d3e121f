from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import wirework
from wirework.cli.flags import given, with_options
from wirework.cli.score import Method, Steps
from wirework.cli.shared import AsJson, show


@with_options()
def watch(
    checkpoints: Annotated[
        list[str], Argument(help="Checkpoints or adapters, a folder of them, or hub revisions such as 'NAME@step*'.")
    ],
    out: Annotated[Path, Option(help="The folder for the milestones and the page.")] = Path("wirework-watch"),
    base: Annotated[str | None, Option(help="The model before training.  [default: the one an adapter names]")] = None,
    probe: Annotated[
        list[str] | None, Option(help="DATA or NAME=DATA.  [default: the built-in tasks that the model can do]")
    ] = None,
    by: Annotated[str | None, Option(help="The probes' subtasks.  [default: first-letter, or split-half]")] = None,
    metric: Annotated[str, Option(help="nll, logit-diff or prob-diff.")] = "nll",
    method: Method = None,
    steps: Steps = None,
    reference: Annotated[int | None, Option(help="The step to compare with.  [default: the first]")] = None,
    alpha: Annotated[float | None, Option(help="Each tested alarm's false rate a run.  [default: 0.05]")] = None,
    drop: Annotated[float | None, Option(help="The fall in retention that raises an alarm.  [default: 0.2]")] = None,
    follow: Annotated[bool, Option("--follow", help="Wait for new checkpoints, until the last or Ctrl-C.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show what got worse over saved checkpoints, and which one to keep."""
    options |= given(base=base, by=by, reference=reference, alpha=alpha, drop=drop, probes=probe or None)
    result = wirework.watch(checkpoints, out=out, metric=metric, method=method, steps=steps, follow=follow, **options)
    show(result, as_json, out / "report.html")
