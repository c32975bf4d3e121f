"""Flags that follow from declared settings, and how a message spells an option as a flag."""

import functools
import inspect
import tomllib
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wirework.errors import InputError
from wirework.inputs.declared import CommonOptions, Setting, settings_of

Command = Callable[..., None]
COMMON = settings_of(CommonOptions)
FLAGS = {"checkpoints": "--checkpoint", "probes": "--probe", "changes": "--set"}
"""The flags that are not just their keywords with hyphens."""


def as_flag(name: str, value: Any = None) -> str:
    """Spell an option, and a value for it if one is given, as it is typed in a command."""
    flag = FLAGS.get(name, f"--{name.replace('_', '-')}")
    if value is None or value is True:
        return flag
    if value is False:
        return f"--no-{flag.removeprefix('--')}"
    if isinstance(value, Mapping):
        value = ",".join(f"{key}={entry}" for key, entry in value.items())
    return f"{flag} {value}"


def with_options(*names: str, more: Mapping[str, Setting] | None = None) -> Callable[[Command], Command]:
    """Add flags to a command: for `more`, and for the named common options or all of them.

    Those that were given arrive in the command's `**options`.
    """
    settings = {**(more or {}), **{name: COMMON[name] for name in names or COMMON}}

    def decorate(command: Command) -> Command:
        *own, _ = inspect.signature(command).parameters.values()
        taken = {parameter.name for parameter in own}
        added = [_parameter(name, setting) for name, setting in settings.items() if name not in taken]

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
    """Return the values without those that were left out, so that the library's own defaults apply."""
    return {name: value for name, value in values.items() if value is not None}


def parse_changes(entries: Iterable[str]) -> dict[str, Any]:
    """Return the changes in entries such as `training.steps=500`. A value is TOML, or failing that text."""
    changes = {}
    for entry in entries:
        key, equals, text = entry.partition("=")
        if not (key.strip() and equals):
            raise InputError(f"--set takes a key and a value, such as training.steps=500, and {key!r} is not that.")
        try:
            changes[key.strip()] = tomllib.loads(f"value = {text}")["value"]
        except (ValueError, RecursionError):
            changes[key.strip()] = text.strip()
    return changes


def parse_tolerances(entries: Iterable[str]) -> dict[str, float]:
    """Return the tolerances in entries such as `divergence=0.3`."""
    found = {}
    for item in (item for entry in entries for item in entry.split(",")):
        name, _, size = item.partition("=")
        try:
            found[name.strip()] = float(size)
        except ValueError:
            raise InputError(
                f"--tolerance takes a name and a size, such as divergence=0.3, and not {item!r}."
            ) from None
    return found


def _parameter(name: str, setting: Setting) -> inspect.Parameter:
    flag = as_flag(name)
    if setting.negatable:
        flag = f"{flag}/{as_flag(name, False)}"
    kind: Any = list[str] if setting.kind is list else setting.kind
    annotation = Annotated[kind | None, Option(flag, help=setting.help)]
    return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _mapping(entries: list[str]) -> dict[str, str]:
    pairs = [item.partition("=") for entry in entries for item in entry.split(",")]
    for ours, _, theirs in pairs:
        if not (ours and theirs):
            raise InputError(f"--columns takes pairs such as prompt=text, and {ours!r} is not one.")
    return {ours.strip(): theirs.strip() for ours, _, theirs in pairs}
