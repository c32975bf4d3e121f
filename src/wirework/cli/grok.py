from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import wirework
from wirework.cli.flags import parse_changes, with_options
from wirework.cli.score import Method, Steps
from wirework.cli.shared import AsJson, show


@with_options("seed", "encoding", "tokenizer", "device")
def grok(
    config: Annotated[str, Argument(help="A TOML file, or a preset: modular, word-problems or paper.")],
    out: Annotated[Path, Option(help="The folder for the milestones, checkpoints and page.")],
    changes: Annotated[list[str] | None, Option("--set", help="Replace a key: training.weight_decay=0.")] = None,
    method: Method = None,
    steps: Steps = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Train a model, and watch its accuracy and stability for grokking."""
    result = wirework.grok(config, out=out, changes=parse_changes(changes or ()), method=method, steps=steps, **options)
    show(result, as_json, out / "report.html")
