"""The training step that a checkpoint's name states."""

import re

_COUNTERS = ("step|iter|iteration|update", "checkpoint|ckpt|chkpt|ckp", "steps|iters|iterations|updates", "epochs?")
"""The likeliest first: `steps1000` in `steps1000-checkpoint-500` is the length of the run."""
_DIGITS = r"\d{1,3}(?:,\d{3})+(?!\d)|(?:\d{1,2}_\d{3}|\d{3}_000)(?:_\d{3})*(?!\d)|\d+"
"""Thousands may be set apart, as in `2,000` or `1_500`. In `step_100_512`, the second number is something else."""
_UNITS = {"": 1, "k": 1000}


def step_in(name: str) -> int | None:
    """Return the step in `checkpoint-500`, `epoch=0-step=500`, `step10k-tokens4B` or `500`. `gpt2` has none."""
    if name.isdecimal():
        return int(name)
    for words in _COUNTERS:
        step = _number_after(words, name)
        if step is not None:
            return step
    counted = re.fullmatch(r"(\d+)[-_]?(?:steps?|iters?)", name, re.IGNORECASE)
    return int(counted[1]) if counted else None


def phase_in(name: str) -> tuple[int, int] | None:
    """Return the stage and the epoch, either of which may restart the steps, or None if it states neither."""
    stage, epoch = _number_after("stage|phase", name), _number_after("epoch", name)
    return None if stage is None and epoch is None else (stage or 0, epoch or 0)


def _number_after(words: str, name: str) -> int | None:
    # A word starts after anything but a letter, or with a capital, or after `global`: `writer2` holds no `iter`.
    start = r"(?:(?<![A-Za-z])|(?=[A-Z])|(?<=global))"
    found = re.findall(rf"{start}(?i:{words})[-_=]?({_DIGITS})(?:(?i:(\.\d+)?(k))(?![a-z]))?", name)
    if not found:
        return None
    whole, fraction, unit = found[-1]
    return round(float(whole.replace(",", "") + fraction) * _UNITS[unit.lower()])
