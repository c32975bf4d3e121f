from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import wirework
from wirework.cli.flags import COMMON, given, parse_tolerances, with_options
from wirework.cli.shared import AsJson, show


@with_options(*(name for name in COMMON if name != "graph"))
def repair(
    model: Annotated[str, Argument(metavar="MODEL", help="A LoRA adapter or a fine-tuned model, by name or folder.")],
    out: Annotated[Path, Option(help="The folder for the repaired model and the page.")],
    task: Annotated[str | None, Option(help="The rows that it was tuned on, or some like them.")] = None,
    protect: Annotated[str | None, Option(help="More rows or text on which it must be as its base was.")] = None,
    base: Annotated[str | None, Option(help="The model before training.  [default: the one an adapter names]")] = None,
    tolerance: Annotated[
        list[str] | None, Option(help="NAME=SIZE: task, the most that its score may fall, or one of watch's.")
    ] = None,
    locate: Annotated[bool, Option(help="Find where the damage lies.")] = True,
    circuits: Annotated[bool | None, Option(help="Read circuits.  [default: if the anatomy can be read]")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Undo what a fine-tune broke, keep what it learned, and write an ordinary model."""
    options |= given(task=task, protect=protect, base=base, circuits=circuits)
    result = wirework.repair(model, out=out, tolerance=parse_tolerances(tolerance or []), locate=locate, **options)
    show(result, as_json, out if result.written else out / "report.html")
