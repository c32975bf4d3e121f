"""Long work reports to a callback; only the edge of the program draws it."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

from rich import progress as rich
from rich.console import Console

from wirework.text import printable

Progress = Callable[[str, int, int], None]
"""Called with what is being done, how much is done, and how much there is."""

LOG_SECONDS = 15
TOO_EARLY = 0.05
"""Before this share of the work is done, its pace says little of the time that is left."""


def silent(label: str, done: int, total: int) -> None:
    """Report to nobody."""


@contextmanager
def bars(show: bool = True) -> Iterator[Progress]:
    """Draw bars with the time left, on standard error. A log file gets a line now and then instead."""
    console = Console(stderr=True)
    if not show:
        yield silent
    elif console.is_terminal or console.is_jupyter:
        display = rich.Progress(
            rich.TextColumn("{task.description}", markup=False),
            rich.BarColumn(),
            rich.MofNCompleteColumn(),
            rich.TimeRemainingColumn(),
            rich.TextColumn("left"),
            console=console,
            transient=True,
            redirect_stdout=False,
            speed_estimate_period=600,
        )
        try:
            yield _drawn(display)
        finally:
            display.stop()
    else:
        yield _logged(console)


def _drawn(display: rich.Progress) -> Progress:
    """The display starts with the first bar, so that it does not hide a library's own while a model loads."""
    tasks: dict[str, rich.TaskID] = {}

    def report(label: str, done: int, total: int) -> None:
        if label not in tasks:
            display.start()
            tasks[label] = display.add_task(printable(label), total=total, completed=done)
        display.update(tasks[label], completed=done, total=total)
        if done >= total:
            display.remove_task(tasks.pop(label))

    return report


def _logged(console: Console) -> Progress:
    starts: dict[str, tuple[float, int]] = {}
    last = time.monotonic()

    def report(label: str, done: int, total: int) -> None:
        nonlocal last
        now = time.monotonic()
        since, before = starts.setdefault(label, (now, done))
        if done >= total:
            del starts[label]
        elif done > before and now - last >= LOG_SECONDS:
            last = now
            left = timedelta(seconds=round((now - since) * (total - done) / (done - before)))
            estimate = f", {left} left" if done - before >= TOO_EARLY * (total - before) else ""
            console.out(f"{printable(label)}: {done}/{total}{estimate}", highlight=False)

    return report
