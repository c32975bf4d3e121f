"""When to measure during training."""

import sys
import time

from tqdm import tqdm

from wirework.assistant.monitor.milestones import Milestone
from wirework.assistant.monitor.recorder import Recorder
from wirework.errors import InputError, option
from wirework.model.language_model import LanguageModel
from wirework.model.sharding import gathered
from wirework.runtime.random_state import same_random_state
from wirework.text import on_one_line

EVERY, SHARE = 200, 0.1


class Schedule:
    """Measures every so many steps, but skips a milestone that would take measuring past its share of the time."""

    def __init__(self, every: int, share: float | None = None, prints: bool = False) -> None:
        """With `prints`, each milestone gets a line on standard error."""
        if not isinstance(every, int) or every < 1:
            raise InputError(f"{option('every')} must be a whole number of steps, at least 1, and is {every!r}.")
        if share is not None and not 0 < share <= 1:
            raise InputError(
                f"{option('share')} must lie between 0 and 1, such as 0.1 for a tenth of training time, and is {share}."
            )
        self.every = every
        self.share = share
        self.prints = prints
        self._last_seconds = 0.0
        self.begin()

    def begin(self) -> None:
        """Start the clock for a run of training."""
        self._started = time.monotonic()
        self._seconds_measuring = 0.0
        self._last_offered_step = -1

    def measure_if_due(
        self, recorder: Recorder, model: LanguageModel, step: int, last: bool = False
    ) -> Milestone | None:
        """Measure if it is time, and return the new milestone or None."""
        if not self._is_due(recorder, step, last):
            return None
        start = time.monotonic()
        with same_random_state(model.device), gathered(model.module):
            milestone = _explained(recorder, model, recorder.measure(model, step))
        self._last_seconds = time.monotonic() - start
        self._seconds_measuring += self._last_seconds
        if self.prints and recorder.runtime.processes.is_main:
            tqdm.write(on_one_line(recorder.history.latest), file=sys.stderr)  # which leaves a Trainer's bar whole
        return milestone

    def _is_due(self, recorder: Recorder, step: int, last: bool) -> bool:
        """Return whether to measure. The first step, the reference and the last step are never skipped."""
        history = recorder.history
        if not history.milestones:
            return True
        newest = history.milestones[-1].step
        if step <= newest:
            return False
        reference = history.rules.reference
        if last or (reference is not None and newest < reference <= step):
            return True
        if step // self.every <= max(newest, self._last_offered_step) // self.every:
            return False
        self._last_offered_step = step
        if self.share is None:
            return True
        seconds_training = time.monotonic() - self._started - self._seconds_measuring
        this_and_last = 2 * self._last_seconds
        affordable = self._seconds_measuring + this_and_last <= self.share * seconds_training
        if not affordable and self.prints and recorder.runtime.processes.is_main:
            tqdm.write(f"Step {step} is not measured, to keep within {self.share:.0%} of the time.", file=sys.stderr)
        return recorder.runtime.processes.broadcast(affordable)  # clocks differ, so the main process's decides


def _explained(recorder: Recorder, model: LanguageModel, milestone: Milestone) -> Milestone:
    """Read the circuits of what got worse. The reference's are all read, since that model will be gone by then."""
    history = recorder.history
    is_reference = [one.step for one in history.compared] == [milestone.step]
    harmed = [change.probe for change in history.diff.harmed_probes]
    names = recorder.lacking_circuits(milestone, milestone.probes if is_reference else harmed)
    return recorder.add_circuits(model, milestone, names) if names else milestone
