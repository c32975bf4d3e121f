"""The papers' presets, for a user to save and edit."""

from pathlib import Path

from wirework.papers.config import find_preset, presets


def preset_named(name: str) -> tuple[Path, list[str]]:
    """Return a preset's file, and the full names of all presets that go by this one."""
    return find_preset(name), [other for other in presets() if other.endswith(f"/{name}")]
