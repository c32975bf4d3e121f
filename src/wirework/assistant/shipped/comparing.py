"""Ask two models, of which one or both are served, and record them as a run of two steps."""

import shutil
from functools import partial

from wirework.assistant.diff import diff
from wirework.assistant.monitor.following import UNFINISHED
from wirework.assistant.monitor.milestones import Milestone
from wirework.assistant.monitor.recorder import Recorder
from wirework.assistant.more_prompts import settled
from wirework.assistant.shipped.endings import ending_causes, require_answers
from wirework.assistant.shipped.sides import Side, causes_between
from wirework.assistant.snapshot import snapshot
from wirework.errors import InputError


def compare(recorder: Recorder, base: Side, tuned: Side) -> None:
    """A name on a server may stand for another model tomorrow, so a finished run is never taken for this one's."""
    suite, criteria = recorder.suite, recorder.history.rules.criteria
    assert suite is not None
    recorder.rewind(0)
    causes = tuple(causes_between(base, tuned))
    reference, model = (partial(side.backend, suite) for side in (base, tuned))
    before = snapshot(reference(), suite)
    before, after = settled(before, snapshot(model(), suite, before), suite, criteria, reference, model)
    if base.is_served:
        require_answers(base.name, before.replies)
    if tuned.is_served:
        causes += tuple(ending_causes(before.replies, after.replies))
    change = diff(before, after, criteria)
    if change.passed and change.replies and change.replies.knows_nothing and not any(one.fails for one in causes):
        raise InputError(
            f"Neither {base.name} nor {tuned.name} can answer these prompts, and a server gives no divergence to "
            "judge by in their place. Check how they are served, or give prompts that the base can answer."
        )
    recorder.record(Milestone(0, {}, {}, checkpoint=base.name, replies=before.replies, untested=before.untested))
    recorder.record(
        Milestone(1, {}, {}, checkpoint=tuned.name, replies=after.replies, untested=after.untested, causes=causes)
    )
    shutil.rmtree(recorder.history.folder / UNFINISHED, ignore_errors=True)
