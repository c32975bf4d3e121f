"""The `wirework` command."""

import io
import os
import sys
import warnings
from importlib import import_module
from typing import Annotated, Any

import typer

from wirework.cli.flags import as_flag
from wirework.cli.shared import is_main_process, say
from wirework.errors import InputError, WireworkWarning, spelt_by

INTERRUPTED = 130
# Each is the function of that name in the file of that name.
COMMANDS = (
    "find",
    "stability",
    "evaluate",
    "explain",
    "compare",
    "export",
    "check",
    "preview",
    "watch",
    "repair",
    "blame",
    "grok",
    "forget",
    "init",
    "vector",
    "skills",
    "report",
)

app = typer.Typer(
    help="See what a fine-tune broke and repair it, or find the circuit behind a task and follow it in training.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"max_content_width": 110, "terminal_width": 110},
)


def _version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"wirework {version('wirework')}")
        raise typer.Exit


@app.callback()
def _start(
    version: Annotated[bool, typer.Option("--version", callback=_version, help="Print the version.")] = False,
) -> None:
    processes = os.environ.get("WORLD_SIZE", "1")
    if processes != "1" and is_main_process():
        say(f"Running as {processes} processes.")


for name in COMMANDS:
    app.command()(getattr(import_module(f"wirework.cli.{name}"), name))


def main(arguments: list[str] | None = None) -> None:
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")  # spell out what the terminal's encoding lacks
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    with warnings.catch_warnings(), spelt_by(as_flag):
        warnings.simplefilter("default", WireworkWarning)
        warnings.showwarning = _show
        try:
            app(arguments, prog_name="wirework")
        except InputError as error:
            say(f"error: {error}")
            sys.exit(2)
        except SystemExit as stop:
            if stop.code == INTERRUPTED:
                say("Stopped. With the same --out, the same command goes on from what it had saved.")
            raise


def _show(message: Warning | str, category: type[Warning], *_: Any, **__: Any) -> None:
    if is_main_process():
        label = "note" if issubclass(category, WireworkWarning) else category.__name__
        say(f"{label}: {message}")
