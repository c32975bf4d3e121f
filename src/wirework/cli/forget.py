from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import wirework
from wirework.cli.flags import given, parse_changes, with_options
from wirework.cli.score import Method, Steps
from wirework.cli.shared import AsJson, show


@with_options("encoding", "batch_tokens", "tokenizer", "device", "dtype")
def forget(
    config: Annotated[str, Argument(help="A TOML file, or a preset: quick, real, held-vector, benchmarks or paper.")],
    out: Annotated[Path, Option(help="The folder for the milestones, the result and its page.")],
    strategy: Annotated[
        list[str] | None,
        Option(help="none, uniform, sgr, ewc, fixed-fv, fixed-circuit... or all. Repeat it to compare several."),
    ] = None,
    seed: Annotated[list[int] | None, Option(help="Repeat it for a spread over seeds.")] = None,
    reverse: Annotated[bool | None, Option("--reverse", help="Learn the last task first.")] = None,
    model: Annotated[str | None, Option(help="Another model than the config's.")] = None,
    data: Annotated[str | None, Option(help="The folder that the tasks' files are in.")] = None,
    limit: Annotated[int | None, Option(help="Train on at most this many rows of each task.")] = None,
    changes: Annotated[list[str] | None, Option("--set", help="Replace a key: defence.share=0.1.")] = None,
    method: Method = None,
    steps: Steps = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Fine-tune through tasks in turn, and show what was forgotten and which defence helps."""
    changed = parse_changes(changes or ()) | given(reverse=reverse, data=data, limit=limit, **{"model.name": model})
    result = wirework.forget(
        config,
        out=out,
        strategies=strategy or None,
        seeds=seed or None,
        changes=changed,
        method=method,
        steps=steps,
        **options,
    )
    show(result, as_json, out / "report.html")
