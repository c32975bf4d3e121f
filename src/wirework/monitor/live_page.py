"""The page of a run that is still going."""

import time

from wirework.monitor.history import History
from wirework.runtime.run_folder import RunFolder

SHARE = 0.05
"""The share of the run's time that redrawing may take."""


class LivePage:
    """Redraws at the first milestone, the last and any event, and otherwise as often as is cheap."""

    def __init__(self, folder: RunFolder) -> None:
        self.folder, self.due = folder, 0.0
        self.drawn: History | None = None

    def update(self, history: History, last: bool = False) -> None:
        start = time.monotonic()
        if history is not self.drawn and (last or start >= self.due or history.milestones[-1].events):
            self.folder.draw_page(history)
            self.drawn, self.due = history, start + (time.monotonic() - start) / SHARE
