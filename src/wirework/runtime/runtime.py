"""The one value that every operation takes to learn how it should run. None of it changes a result."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from wirework.errors import warn
from wirework.runtime.process_group import ALONE, ProcessGroup
from wirework.runtime.progress import Progress, silent
from wirework.runtime.resume import NOWHERE, Resume


@dataclass(frozen=True)
class Runtime:
    device: str | None = None
    """Where a model that is given by name is loaded. None is the best device."""
    batch_tokens: int | None = None
    """The token budget of a batch. None sets it by the free memory."""
    progress: Progress = silent
    processes: ProcessGroup = ALONE
    """`attribute` and `patch` share their rows among these processes, so all of them must make those calls."""
    resume: Resume = NOWHERE
    """Where the next long operation keeps its unfinished state. Two operations must not share one."""

    def alone(self) -> "Runtime":
        """Return the runtime for work that this process does by itself."""
        return replace(self, processes=ALONE)

    def quiet(self) -> "Runtime":
        """Return the runtime for work that is too brief to show its own progress."""
        return replace(self, progress=silent)

    def labelled(self, prefix: str) -> "Runtime":
        """Return the runtime whose progress bars all begin with `prefix`."""
        return replace(self, progress=lambda label, done, total: self.progress(f"{prefix}: {label}", done, total))

    def resuming(self, resume: Resume) -> "Runtime":
        """Return the runtime that keeps its state there. Only the main process keeps any."""
        return replace(self, resume=resume if self.processes.is_main else NOWHERE)

    def stage(self, name: str) -> "Runtime":
        """Return the runtime for one named part of a job, whose state lies beside the other parts'."""
        return replace(self, resume=self.resume.stage(name))

    def unsaved(self) -> "Runtime":
        """Return the runtime for work that is simply done again after a stop."""
        return replace(self, resume=NOWHERE)

    def announce(self, notes: Iterable[str]) -> None:
        """Show notes to the user once, however many processes there are."""
        if self.processes.is_main:
            for note in notes:
                warn(note)


DEFAULT = Runtime()
