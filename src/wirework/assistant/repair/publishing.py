"""A repaired model's folder gets uploaded, so it holds none of the user's paths, and no row of the task."""

import os
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.repair.result import FROM_ROWS, Repair


def public_name(name: str) -> str:
    """Return a hub name or a built-in task as it is, and of a local path its last part."""
    path = Path(name).expanduser()
    return path.resolve().name if os.path.exists(path) else name  # noqa: PTH110 - Path's own raises on an overlong name


def without_paths(value: Any, given: Iterable[object]) -> Any:
    """Return plain values with each of the paths among `given`, however it is spelt, cut to its last part."""
    names = [os.fspath(one) for one in given if isinstance(one, str | os.PathLike)]
    public: dict[str, str] = {}
    for name in names:
        if public_name(name) != name:
            public |= dict.fromkeys([name, str(Path(name)), str(Path(name).expanduser().resolve())], public_name(name))
    public.pop(".", None)
    paths = re.compile("|".join(map(re.escape, sorted(public, key=len, reverse=True))))

    def cut(part: Any) -> Any:
        if isinstance(part, str):
            return paths.sub(lambda match: public[match[0]], part)
        if isinstance(part, Mapping):
            return {key: cut(entry) for key, entry in part.items()}
        return [cut(entry) for entry in part] if isinstance(part, list) else part

    return cut(value) if public else value


def for_publishing(repair: Repair) -> Repair:
    """Return the repair with only the grades of its replies to prompts that hold words of the rows."""

    def graded_only(reply: GradedReply) -> GradedReply:
        return replace(reply, prompt="", text=None) if reply.ability in FROM_ROWS else reply

    snapshots = [replace(one, replies=tuple(map(graded_only, one.replies))) for one in repair.snapshots]
    return replace(repair, snapshots=snapshots)
