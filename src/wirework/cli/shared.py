"""The arguments that commands have in common, and how they print."""

import functools
import inspect
import json
import os
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from wirework.errors import InputError
from wirework.text import printable

Command = Callable[..., None]
ModelName = Annotated[str, Argument(metavar="MODEL", help="A Hugging Face model or adapter, by name or folder.")]
DataName = Annotated[str, Argument(metavar="DATA", help="A file or folder of rows, or a built-in task's name.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
OtherModel = Annotated[str | None, Option(help="The model, where the circuit does not name it.")]

COMMON: dict[str, Any] = {
    "graph": Annotated[str | None, Option(help="heads, or the component graph: paper or gated.  [default: heads]")],
    "limit": Annotated[int | None, Option(help="Use a seeded sample of this many rows.")],
    "seed": Annotated[int | None, Option(help="Decides every random choice.  [default: 0]")],
    "columns": Annotated[list[str] | None, Option(help="Our name for a column, then yours: prompt=text.")],
    "bos": Annotated[bool | None, Option("--bos/--no-bos", help="Put one start token before each prompt.")],
    "chat": Annotated[bool | None, Option("--chat/--no-chat", help="Put prompts in the chat template.")],
    "max_tokens": Annotated[int | None, Option(help="Shorten longer rows.  [default: 1024]")],
    "batch_tokens": Annotated[int | None, Option(help="Tokens in a batch.  [default: by free memory]")],
    "base": Annotated[str | None, Option(help="The model under an adapter.  [default: the one that it names]")],
    "tokenizer": Annotated[str | None, Option(help="A name or folder to take it from.  [default: the model's own]")],
    "family": Annotated[str | None, Option(help="A known family that the model is built like, or a TOML file.")],
    "device": Annotated[str | None, Option(help="cpu, cuda, mps... or spread, over every GPU.  [default: the best]")],
    "dtype": Annotated[str | None, Option(help="float32, bfloat16, float16 or float64.  [default: float32]")],
}


def with_options(*names: str) -> Callable[[Command], Command]:
    """Add common options, or all of them, to a command. Those that were given arrive in its `**options`."""

    def decorate(command: Command) -> Command:
        own = list(inspect.signature(command).parameters.values())[:-1]
        kind = inspect.Parameter.KEYWORD_ONLY
        wanted = [name for name in names or COMMON if name not in inspect.signature(command).parameters]
        added = [inspect.Parameter(name, kind, default=None, annotation=COMMON[name]) for name in wanted]

        @functools.wraps(command)
        def wrapped(**arguments: Any) -> None:
            options = given(**{parameter.name: arguments.pop(parameter.name) for parameter in added})
            if "columns" in options:
                options["columns"] = _mapping(options["columns"])
            if options.get("family", "").endswith(".toml"):
                from wirework.data.toml import read_toml

                options["family"] = read_toml(Path(options["family"]))
            command(**arguments, **options)

        wrapped.__signature__ = inspect.Signature(own + added)  # type: ignore[attr-defined]
        wrapped.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
        return wrapped

    return decorate


def given(**values: Any) -> dict[str, Any]:
    """Without what was left out, so that the library's own defaults apply."""
    return {name: value for name, value in values.items() if value is not None}


def show(result: Any, as_json: bool, *written: object) -> None:
    if not leads():
        return
    print(json.dumps(result.to_json(), allow_nan=False) if as_json else printable(repr(result)))
    for path in written:
        say(f"Wrote {path}")


def show_path(path: object, as_json: bool) -> None:
    print(json.dumps({"out": str(path)}) if as_json else printable(f"Wrote {path}"))


def leads() -> bool:
    """Of processes launched together, only the first prints."""
    return os.environ.get("RANK", "0") == "0" or os.environ.get("WORLD_SIZE", "1") == "1"


def say(message: str) -> None:
    print(printable(message), file=sys.stderr)


def _mapping(entries: list[str]) -> dict[str, str]:
    pairs = [item.partition("=") for entry in entries for item in entry.split(",")]
    for ours, _, theirs in pairs:
        if not (ours and theirs):
            raise InputError(f"--columns takes pairs such as prompt=text, and {ours!r} is not one.")
    return {ours.strip(): theirs.strip() for ours, _, theirs in pairs}
