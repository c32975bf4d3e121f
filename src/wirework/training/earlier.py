"""What lets a folder that the first release began go on under the same command."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from wirework.store.run import read_run


def is_earlier(folder: Path) -> bool:
    """Whether the folder holds a run that the first release began. Those alone name no method."""
    return (folder / "run.json").exists() and "method" not in read_run(folder)[1]


def comparable(folder: Path, settings: Mapping[str, Any], newer: Collection[str]) -> dict[str, Any]:
    """The settings to hold a folder to: without the `newer` ones, if its release did not record them."""
    if not is_earlier(folder):
        return dict(settings)
    return {key: value for key, value in settings.items() if key not in newer}
