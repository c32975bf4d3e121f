"""Recognise the settings that release 0.1.0 stored, which said less about a model."""

import re
from collections.abc import Mapping
from typing import Any

ADDED = ("token_fingerprint", "model_fingerprint", "subtask_fingerprint")
"""Settings that an earlier run of some job did not record."""
IMPLIED = {
    "method": "eap",
    "steps": None,
    "penalty_batches": 1,
    "known": False,
    "circuits": True,
    "replies": None,
    "task": None,
    "data.held_out": "numbers",
    "data.largest_number": 99,
}
"""The settings that it did not record, since they could have only this value."""


def sample_of(fingerprint: str) -> str:
    """Return the part of a model's fingerprint, or of a checkpoint's stamp, that was once all of it."""
    match = re.fullmatch(r"([0-9a-f]{16})-[0-9a-f]{16}", fingerprint)
    return match[1] if match else fingerprint


def same_weights(held: str | None, fingerprint: str) -> bool:
    """Return whether a stored fingerprint or stamp may be of these weights. Where none was stored, it may."""
    return held in (None, fingerprint, sample_of(fingerprint))


def same_setting(name: str, held: Mapping[str, Any], value: Any) -> bool:
    if name not in held and name in ADDED:
        return True
    if name == "model_fingerprint":
        return same_weights(held[name], value)
    return held.get(name) == value


def as_first_released(settings: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings as release 0.1.0 would have hashed them, to name unfinished work."""
    earlier = {name: value for name, value in settings.items() if name != "token_fingerprint"}
    if "model_fingerprint" in earlier:
        earlier["model_fingerprint"] = sample_of(earlier["model_fingerprint"])
    return earlier


def is_earlier(held: Mapping[str, Any]) -> bool:
    """Return whether release 0.1.0 began the training run with these settings. Only those name no method."""
    return "method" not in held


def comparable(settings: Mapping[str, Any], held: Mapping[str, Any]) -> dict[str, Any]:
    """Return the settings to hold a folder to: all of them, but for those that its release did not record."""
    return _without_implied(settings, held) if is_earlier(held) else dict(settings)


def _without_implied(settings: Mapping[str, Any], held: Mapping[str, Any]) -> dict[str, Any]:
    kept = {}
    for key, value in settings.items():
        if key not in held and (key, value) in IMPLIED.items():
            continue
        if isinstance(value, dict) and isinstance(held.get(key), dict):
            kept[key] = _without_implied(value, held[key])
        else:
            kept[key] = value
    return kept
