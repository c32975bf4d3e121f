"""Recognise the settings that earlier releases stored, which said less about a model."""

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
_HASH = "[0-9a-f]{16}"


def sample_of(fingerprint: str) -> str:
    """Return the part of a model's fingerprint, or of a checkpoint's stamp, that was once all of it."""
    return _forms(fingerprint)[0]


def same_weights(held: str | None, fingerprint: str) -> bool:
    """Return whether a stored fingerprint or stamp may be of this model. Where none was stored, it may."""
    if held is not None and is_current(held) and is_current(fingerprint):
        return _whole_model(held) == _whole_model(fingerprint)
    return held is None or held in _forms(fingerprint)


def is_current(held: str | None) -> bool:
    """Return whether a stored stamp covers the config, tokenizer, template, generation settings and quantisation."""
    return held is not None and _whole_model(held) is not None


def _whole_model(stamp: str) -> str | None:
    """Return the part of a stamp that stands for the whole model: a folder's last hash, or a hub name's commit."""
    match = re.fullmatch(rf"{_HASH}-{_HASH}-({_HASH})", stamp) or re.fullmatch(r"\S+ at (\S+)", stamp)
    return match[1] if match else None


def _forms(fingerprint: str) -> list[str]:
    """Return what each release would have stored for this model, the earliest first."""
    if re.fullmatch(rf"{_HASH}(-{_HASH})*", fingerprint):
        parts = fingerprint.split("-")
        return ["-".join(parts[:count]) for count in range(1, len(parts) + 1)]
    return [fingerprint.partition(" at ")[0], fingerprint]


def same_setting(name: str, held: Mapping[str, Any], value: Any) -> bool:
    if name not in held and name in ADDED:
        return True
    if name in ("model_fingerprint", "base_fingerprint") and name in held:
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
