from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import wirework
from wirework.cli.checking import Allowed, GraderName, named_function
from wirework.cli.flags import given, parse_tolerances, with_options
from wirework.cli.score import Method, Steps
from wirework.cli.shared import AsJson, show


@with_options()
def watch(
    checkpoints: Annotated[
        list[str], Argument(help="Checkpoints or adapters, their folder, hub revisions ('NAME@step*'), or a GGUF file.")
    ],
    out: Annotated[Path, Option(help="The folder for the results and the page.")] = Path("wirework-watch"),
    base: Annotated[str | None, Option(help="The model before training.  [default: the one an adapter names]")] = None,
    server: Annotated[str | None, Option(help="The OpenAI-compatible server that has the fine-tune, by name.")] = None,
    base_server: Annotated[str | None, Option(help="The one that has the base, by name.")] = None,
    probe: Annotated[
        list[str] | None, Option(help="Rows with answers whose circuit to track: DATA or NAME=DATA.")
    ] = None,
    by: Annotated[str | None, Option(help="The probes' subtasks.  [default: first-letter, or split-half]")] = None,
    metric: Annotated[str, Option(help="nll, logit-diff, prob-diff or choice.")] = "nll",
    method: Method = None,
    steps: Steps = None,
    reference: Annotated[int | None, Option(help="The step to compare with.  [default: the first]")] = None,
    alpha: Annotated[float | None, Option(help="Each tested alarm's false rate a run.  [default: 0.05]")] = None,
    drop: Annotated[float | None, Option(help="The fall in retention that raises an alarm.  [default: 0.2]")] = None,
    follow: Annotated[bool, Option("--follow", help="Wait for new checkpoints, until the last or Ctrl-C.")] = False,
    prompts: Annotated[
        str | None,
        Option(help="A file of prompts or plain text to read replies on, or none.  [default: built-in ones]"),
    ] = None,
    task: Annotated[str | None, Option(help="Held-out rows of the task, to show what was learned.")] = None,
    grader: GraderName = None,
    lm_eval: Annotated[list[str] | None, Option(help="A task of lm-evaluation-harness to test too.")] = None,
    allow: Allowed = None,
    generate: Annotated[bool, Option(help="Let each checkpoint write replies, and not only be scored.")] = True,
    circuits: Annotated[bool | None, Option(help="Read circuits.  [default: where they explain a fall]")] = None,
    tolerance: Annotated[
        list[str] | None, Option(help="The least harm, as NAME=SIZE: ability, divergence, replies, accuracy or loss.")
    ] = None,
    fail_on: Annotated[str | None, Option(help="worse or changed: exit 1 if the last checkpoint is.")] = None,
    locate: Annotated[bool, Option("--locate", help="Find where the last checkpoint's damage lies.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Show what got worse over saved checkpoints, and which one to keep."""
    options |= given(base=base, by=by, reference=reference, alpha=alpha, drop=drop, probes=probe or None)
    options |= given(task=task, circuits=circuits, tolerance=parse_tolerances(tolerance or []), fail_on=fail_on)
    options |= given(prompts=False if prompts == "none" else prompts, generate=generate, locate=locate)
    options |= given(grader=grader and named_function(grader), lm_eval=lm_eval or None, allow=allow or None)
    options |= given(server=server, base_server=base_server)
    try:
        result = wirework.watch(
            checkpoints, out=out, metric=metric, method=method, steps=steps, follow=follow, **options
        )
    except wirework.HarmError as error:
        show(error.history, as_json, out / "report.html")
        raise Exit(1) from None
    show(result, as_json, out / "report.html")
