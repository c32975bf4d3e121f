"""The life cycle of every run folder: check it, hold it, resume in it, and write the result and its page."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from wirework.runtime.process_group import ALONE, ProcessGroup
from wirework.runtime.resume import NOWHERE, Resume
from wirework.store.atomic import delete_half_written
from wirework.store.run import PAGE, open_run, require_free

T = TypeVar("T")
Draw = Callable[[Any, Path], None]
"""Writes a result's page to a file."""


def no_page(result: Any, path: Path) -> None:
    """Draw nothing."""


@dataclass(frozen=True)
class RunFolder:
    """One job's folder. Without a path, every step does nothing.

    Every process makes the same calls, and only the main one touches the disk.
    """

    path: Path | None
    job: str
    processes: ProcessGroup = ALONE
    draw: Draw = no_page

    def check(self, settings: Mapping[str, Any]) -> None:
        """Refuse a folder that holds anything but this run. Call it with the settings known so far, before loading."""
        if path := self.path:
            self.processes.on_main(lambda: require_free(path, self.job, settings))

    @contextmanager
    def held(self, settings: Mapping[str, Any]) -> Iterator[None]:
        """Keep other runs out of the folder, and record the settings that a resumed run must repeat."""
        with ExitStack() as stack:
            if path := self.path:
                self.processes.on_main(lambda: stack.enter_context(open_run(path, self.job, settings)))
            yield

    def resume(self, settings: Mapping[str, Any]) -> Resume:
        """Return where the unfinished work under these settings is kept."""
        if self.path is None:
            return NOWHERE
        return Resume.of(self.path / ".partial", dict(settings))

    def finish(self, result: T, write: Callable[[T, Path], None]) -> None:
        """Write the result, delete the unfinished state, and draw the page."""

        def store() -> None:
            if self.path:
                write(result, self.path)
                self.resume({}).clear()
                delete_half_written(self.path)
                self.draw_page(result)

        self.processes.on_main(store)

    def draw_page(self, result: Any) -> None:
        """Draw the page of a result, which need not be finished. Other processes than the main one do nothing."""
        if self.path and self.processes.is_main:
            self.draw(result, self.path / PAGE)
