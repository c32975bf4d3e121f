"""The life cycle of a job whose result is one file: check it, resume beside it, save it, and clear the state."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wirework.runtime.process_group import ProcessGroup
from wirework.runtime.resume import NOWHERE, Resume
from wirework.store.outputs import require_replaceable


@dataclass(frozen=True)
class OutputFile:
    """One job's file. Without a path, every step does nothing.

    Every process makes the same calls, and only the main one writes.
    """

    path: Path | None
    processes: ProcessGroup

    @classmethod
    def checked(cls, out: str | os.PathLike[str] | None, kind: str, processes: ProcessGroup) -> "OutputFile":
        """Refuse a path that cannot be written, or that holds anything but an earlier result of this kind."""
        if out is None:
            return cls(None, processes)
        processes.on_main(lambda: require_replaceable(Path(out), kind))
        return cls(Path(out), processes)

    def resume(self, settings: Mapping[str, Any]) -> Resume:
        """Return where the unfinished work under these settings is kept."""
        if self.path is None:
            return NOWHERE
        return Resume.beside(self.path, dict(settings))

    def finish(self, save: Callable[[Path], None], resume: Resume) -> None:
        """Save the result, and then delete the unfinished state."""

        def store(path: Path) -> None:
            save(path)
            resume.clear()

        if path := self.path:
            self.processes.on_main(lambda: store(path))
