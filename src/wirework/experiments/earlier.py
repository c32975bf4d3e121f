"""What lets a folder that the first release began go on under the same command, and as it began."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wirework.store.earlier import is_earlier
from wirework.store.run import read_run

DEFAULTS: Mapping[str, Mapping[str, Any]] = {
    "forget": {"defence.penalty_batches": 1},
    "grok": {},
}
"""By job, what that release did about keys that a config left out, where today's default differs."""
PRESETS: Mapping[str, Mapping[str, Any]] = {
    "forget/quick": {"defence.share": 0.125, "defence.penalty_lambda": 1, "defence.penalty_rows": 16},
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


def began_earlier(folder: Path) -> bool:
    """Return whether the folder holds a run that the first release began."""
    return (folder / "run.json").exists() and is_earlier(read_run(folder)[1])
