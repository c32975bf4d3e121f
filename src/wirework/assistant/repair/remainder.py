"""What the check of a saved repair still shows, on which a second try is spent."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

from wirework.assistant.abilities.scope import SCOPE
from wirework.assistant.diff import Diff
from wirework.assistant.shown_replies import most_changed

MOST_PLACES, OF_FAULTS = 3, 0.2
"""How many kinds of prompt a second try attends to, and the share of the new faults that each must have."""


@dataclass(frozen=True)
class Remainder:
    """What is still wrong.

    Attributes:
        places: The ability and the side of the prompts with the faults. An echo counts against `stopping`, but it
            may be the sums that get it.
        probes: The probes that are worse.
        has_lost_task: Whether the task is not kept.
    """

    places: Collection[tuple[str, str | None]] = ()
    probes: Collection[str] = ()
    has_lost_task: bool = False

    @classmethod
    def of(cls, change: Diff, broken: Collection[str], has_lost_task: bool) -> "Remainder":
        faulty = [pair.after for pair in most_changed(change.replies) if any(map(pair.shows_fall_of, broken))]
        if SCOPE.name not in broken:  # or its lessons would undo a form that is allowed, or was meant
            faulty = [reply for reply in faulty if reply.ability != SCOPE.name]
        counts = Counter((reply.ability or reply.kind, reply.side) for reply in faulty).most_common(MOST_PLACES)
        places = [place for place, count in counts if count >= OF_FAULTS * len(faulty)]
        return cls(places, [one.probe for one in change.worse if one is not change.replies], has_lost_task)
