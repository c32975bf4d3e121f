"""What lets a folder that the first release began go on under the same command, and as it began."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wirework.store.run import read_run

DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "forget": {"defence.penalty_lambda": 1, "defence.penalty_batches": 1},
    "grok": {},
}
"""By job, what that release did about keys that a config left out, where today's default differs."""
PRESETS: Mapping[str, Mapping[str, Any]] = {
    "forget/quick": {"defence.share": 0.125, "defence.penalty_lambda": 1, "defence.penalty_rows": 16},
    "forget/paper": {"defence.penalty_lambda": 10},
    "grok/word-problems": {
        "data.held_out": "numbers",
        "data.largest_number": 99,
        "data.rows": 432,
        "data.train_share": 0.6667,
        "training.steps": 2000,
        "training.schedule": "constant",
        "monitor.rows": 144,
    },
}
"""The values that its presets had, where today's differ."""
IMPLIED = {
    "method": "eap",
    "steps": None,
    "penalty_batches": 1,
    "known": False,
    "data.held_out": "numbers",
    "data.largest_number": 99,
}
"""The settings that it did not record, since they could have only this value."""


def is_earlier(folder: Path) -> bool:
    """Whether the folder holds a run that the first release began. Those alone name no method."""
    return (folder / "run.json").exists() and "method" not in read_run(folder)[1]


def comparable(folder: Path, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The settings to hold a folder to: all of them, but for those that its release did not record."""
    return _without_newer(settings, read_run(folder)[1]) if is_earlier(folder) else dict(settings)


def _without_newer(settings: Mapping[str, Any], held: Mapping[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in settings.items():
        if key not in held and (key, value) in IMPLIED.items():
            continue
        if isinstance(value, dict) and isinstance(held.get(key), dict):
            kept[key] = _without_newer(value, held[key])
        else:
            kept[key] = value
    return kept
