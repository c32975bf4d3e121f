"""Where a fall is suspected but unsure, ask both models more prompts until it is decided."""

import math
from collections.abc import Callable, Collection

from wirework.assistant.backend import Backend
from wirework.assistant.diff import diff
from wirework.assistant.snapshot import Snapshot, extended
from wirework.assistant.suite import Suite
from wirework.assistant.tolerances import Criteria

Loader = Callable[[], Backend]
"""Gives a model when it is needed. Loading one may let go of another."""


def settled(
    before: Snapshot,
    after: Snapshot,
    suite: Suite,
    criteria: Criteria,
    reference: Loader | None,
    model: Loader,
    only: Collection[str] | None = None,
) -> tuple[Snapshot, Snapshot]:
    """Return both snapshots with the further replies. With no `reference` to ask, its replies so far must do.

    With `only`, no other abilities than those get more prompts.
    """
    while True:
        counts = {}
        for name in diff(before, after, criteria).suspected:
            if only is not None and name not in only:
                continue
            looks = suite.sections[name].looks if name in suite.sections else ()
            most = len(before.of(name)) if reference is None else math.inf
            if later := [count for count in looks if len(after.of(name)) < count <= most]:
                counts[name] = later[0]
        if not counts:
            return before, after
        if reference and any(len(before.of(name)) < count for name, count in counts.items()):
            before = extended(before, reference(), suite, counts)
        after = extended(after, model(), suite, counts, before)
