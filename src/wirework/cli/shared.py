"""The arguments that commands have in common, and how they print."""

import json
import os
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wirework.text import printable

ModelName = Annotated[str, Argument(metavar="MODEL", help="A Hugging Face model or adapter, by name or folder.")]
DataName = Annotated[str, Argument(metavar="DATA", help="A file or folder of rows, or a built-in task's name.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
OtherModel = Annotated[str | None, Option(help="The model, where the circuit does not name it.")]


def show(result: Any, as_json: bool, written: Path | None = None) -> None:
    """Print a result, and say which file was written for it."""
    if not is_main_process():
        return
    if as_json:
        print(json.dumps(result.to_json(), allow_nan=False))
    else:
        print(printable(repr(result)))
    if written:
        say(f"Wrote {written}")


def show_path(path: Path, as_json: bool) -> None:
    if as_json:
        print(json.dumps({"out": str(path)}))
    else:
        print(printable(f"Wrote {path}"))


def is_main_process() -> bool:
    """Return whether this is the first of the processes that were launched together. Only it prints."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)
