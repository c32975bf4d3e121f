from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import wirework
from wirework.cli.checking import Allowed
from wirework.cli.flags import COMMON, given, parse_tolerances, with_options
from wirework.cli.shared import AsJson, is_main_process, say, show


@with_options(*(name for name in COMMON if name not in ("graph", "family", "limit")))
def blame(
    model: Annotated[str, Argument(metavar="MODEL", help="A LoRA adapter or a fine-tuned model, by name or folder.")],
    task: Annotated[str, Option(help="The rows that it was tuned on.")],
    out: Annotated[Path, Option(help="The folder for the result and the page.")] = Path("wirework-blame"),
    base: Annotated[str | None, Option(help="The model before training.  [default: the one an adapter names]")] = None,
    prompts: Annotated[
        str | None, Option(help="A file of prompts whose replies you dislike.  [default: the abilities that fell]")
    ] = None,
    allow: Allowed = None,
    tolerance: Annotated[list[str] | None, Option(help="The least harm, as NAME=SIZE, as for watch.")] = None,
    write_kept: Annotated[Path | None, Option(help="A new file for the rows that are not flagged.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find the training rows that taught a fine-tune its faults."""
    options |= given(base=base, prompts=prompts, allow=allow or None, write_kept=write_kept)
    result = wirework.blame(model, task=task, out=out, tolerance=parse_tolerances(tolerance or []), **options)
    show(result, as_json, out / "report.html")
    if write_kept and is_main_process():
        say(f"Wrote {write_kept}, without {len(result.flagged):,} of {result.made['rows']:,} rows")
