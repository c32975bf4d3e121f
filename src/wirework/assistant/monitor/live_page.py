"""The page of a run that is still going."""

import time

from wirework.assistant.monitor.history import History
from wirework.runtime.run_folder import RunFolder

SHARE = 0.05
"""The share of the run's time that redrawing may take."""


class LivePage:
    """Redraws at the first milestone, the last and any event, and otherwise as often as is cheap."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder = folder
        self._drawn: History | None = None
        self._advice = ""
        self._next_time = 0.0

    def update(self, history: History, last: bool = False) -> None:
        start = time.monotonic()
        is_due = start >= self._next_time or history.milestones[-1].events
        # The last step's checkpoint is saved after it is measured, and the advice depends on it.
        is_stale = history is not self._drawn or history.choice.advice != self._advice
        if (last or is_due) and is_stale:
            self.folder.draw_page(history)
            self._drawn, self._advice = history, history.choice.advice
            self._next_time = start + (time.monotonic() - start) / SHARE
