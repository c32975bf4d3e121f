from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import wirework
from wirework.cli.checking import Allowed, GraderName, named_function
from wirework.cli.flags import COMMON, given, parse_tolerances, with_options
from wirework.cli.shared import AsJson, show


@with_options(*(name for name in COMMON if name != "graph"))
def repair(
    model: Annotated[str, Argument(metavar="MODEL", help="A LoRA adapter or a fine-tuned model, by name or folder.")],
    out: Annotated[Path, Option(help="The folder for the repaired model and the page.")],
    task: Annotated[str | None, Option(help="The rows that it was tuned on.")] = None,
    eval: Annotated[str | None, Option(help="Held-out rows of the task, to score it on.")] = None,
    protect: Annotated[str | None, Option(help="More rows or text on which it must be as its base was.")] = None,
    base: Annotated[str | None, Option(help="The model before training.  [default: the one an adapter names]")] = None,
    prompts: Annotated[str | None, Option(help="A file of prompts to check it on.  [default: built-in ones]")] = None,
    probe: Annotated[list[str] | None, Option(help="Rows with answers to check it on: DATA or NAME=DATA.")] = None,
    grader: GraderName = None,
    allow: Allowed = None,
    tolerance: Annotated[
        list[str] | None, Option(help="NAME=SIZE: task, the most that its score may fall, or one of watch's.")
    ] = None,
    locate: Annotated[bool, Option(help="Find where the damage lies.")] = False,
    circuits: Annotated[bool, Option(help="Read circuits too.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Undo what a fine-tune broke, keep what it learned, and write an ordinary model. Exit 1 unless it passes."""
    options |= given(task=task, protect=protect, base=base, circuits=circuits, eval=eval, prompts=prompts)
    options |= given(probes=probe or None, grader=grader and named_function(grader), allow=allow or None)
    result = wirework.repair(model, out=out, tolerance=parse_tolerances(tolerance or []), locate=locate, **options)
    show(result, as_json, out if result.written else out / "report.html")
    if not result.passed:
        raise Exit(1)
