"""The arguments that `watch` and `repair` have in common."""

import runpy
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from wirework.errors import InputError

GraderName = Annotated[
    str | None, Option(help="FILE.py:FUNCTION, which takes a reply and its row of the task, and says if it is right.")
]
Allowed = Annotated[list[str] | None, Option(help="An ability, or a cause, whose change was meant.")]


def named_function(name: str) -> Any:
    """Return the function that `FILE.py:FUNCTION` names."""
    file, _, function = name.rpartition(":")
    if not Path(file).is_file():
        raise InputError(f"--grader takes FILE.py:FUNCTION, and there is no file {file or name!r}.")
    try:
        names = runpy.run_path(file)
    except Exception as error:  # it is the user's own code
        raise InputError(f"{file} cannot be run ({error!r}).") from error
    if not callable(names.get(function)):
        raise InputError(f"{file} has no function {function!r}.")
    return names[function]
