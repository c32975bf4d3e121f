"""The snapshots of a base, its fine-tune and their repair, each loaded from its own folder as a user would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from wirework.assistant.diff import diff
from wirework.assistant.more_prompts import Loader, settled
from wirework.assistant.plan import Plan
from wirework.assistant.saved_run import SavedRun
from wirework.assistant.snapshot import Snapshot, extended, snapshot
from wirework.assistant.tolerances import Criteria
from wirework.circuit.circuit import Circuit, read_circuit
from wirework.errors import InputError
from wirework.model.checkpoints import Checkpoint
from wirework.tracking.steps import TrackedStep
from wirework.tracking.tracker import circuit_path


@dataclass(frozen=True)
class SavedSnapshots:
    """The replies are kept in the tracker's folder as they are written, so that a stopped repair goes on."""

    run: SavedRun
    plan: Plan
    criteria: Criteria

    def of_base(self) -> Snapshot:
        return self._taken(self.run.first, self._loader(self.run.first), None)

    def compared(
        self,
        base: Snapshot,
        checkpoint: Checkpoint,
        like: Snapshot | None = None,
        facts_first: bool = False,
    ) -> tuple[Snapshot, Snapshot]:
        """Return the base's snapshot and the checkpoint's, which is asked at least the prompts that `like` was.

        Each suspected fall is decided by more prompts. With `facts_first`, no other is if the facts are lost, since the
        base then teaches nearly everything.
        """
        assert self.plan.suite is not None
        suite, model = self.plan.suite, self._loader(checkpoint)
        taken = self._taken(checkpoint, model, base)
        if like and like.untested is not None:
            taken = extended(taken, model(), suite, {name: len(like.of(name)) for name in suite.sections}, base)
        reference = self._loader(self.run.first)
        if facts_first:
            base, taken = settled(base, taken, suite, self.criteria, reference, model, only=["facts"])
            if diff(base, taken, self.criteria).has_lost_facts:
                return base, taken
        return settled(base, taken, suite, self.criteria, reference, model)

    def circuits_of_base(self, base: Snapshot, names: Sequence[str]) -> dict[str, Circuit]:
        tracker = self.plan.tracker
        read = [name for name in names if base.probes[name].has_circuit]
        return {name: read_circuit(circuit_path(tracker.folder, tracker.probes, name, 0)) for name in read}

    def _loader(self, checkpoint: Checkpoint) -> Loader:
        assert self.plan.suite is not None
        tracker = self.plan.tracker
        return partial(
            self.run.backend, checkpoint, checkpoint.stamp(), self.plan.suite, tracker.folder, tracker.runtime
        )

    def _taken(self, checkpoint: Checkpoint, backend: Loader, base: Snapshot | None) -> Snapshot:
        """The checkpoint's step tells its circuits from the others', and the base's is 0."""
        assert checkpoint.step is not None and self.plan.suite is not None
        model = self.run.hold(checkpoint)
        tracked = self.run.tracker_for(model, self.plan.tracker).read(model, checkpoint.step)
        for name, cause in tracked.missing.items():
            raise InputError(f"{checkpoint.name} cannot be measured on {name}: {cause}")
        probes = self.plan.tracker.with_retention([TrackedStep(0, base.probes), tracked] if base else [tracked])
        return replace(snapshot(backend(), self.plan.suite, base), probes=probes)
