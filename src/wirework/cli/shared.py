"""The arguments that commands have in common, and how they print."""

import json
import os
import sys
from typing import Annotated, Any

from typer import Argument, Option

from wirework.text import printable

ModelName = Annotated[str, Argument(metavar="MODEL", help="A Hugging Face model or adapter, by name or folder.")]
DataName = Annotated[str, Argument(metavar="DATA", help="A file or folder of rows, or a built-in task's name.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
OtherModel = Annotated[str | None, Option(help="The model, where the circuit does not name it.")]


def show(result: Any, as_json: bool, *written: object) -> None:
    if not is_main_process():
        return
    print(json.dumps(result.to_json(), allow_nan=False) if as_json else printable(repr(result)))
    for path in written:
        say(f"Wrote {path}")


def show_path(path: object, as_json: bool) -> None:
    print(json.dumps({"out": str(path)}) if as_json else printable(f"Wrote {path}"))


def is_main_process() -> bool:
    """Of processes launched together, only the first prints."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)
