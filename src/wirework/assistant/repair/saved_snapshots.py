"""The snapshots of a base, its fine-tune and their repair, each loaded from its own folder as a user would."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from pydantic import TypeAdapter

from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.plan import Plan
from wirework.assistant.predictions import read_predictions, write_predictions
from wirework.assistant.saved_run import SavedRun
from wirework.assistant.snapshot import Snapshot, snapshot
from wirework.circuit.circuit import Circuit, read_circuit
from wirework.errors import InputError
from wirework.inputs.probe import short_hash
from wirework.model.checkpoints import Checkpoint
from wirework.store.atomic import write_bytes
from wirework.tracking.measurement import Measurement
from wirework.tracking.steps import TrackedStep
from wirework.tracking.tracker import circuit_path

_STORED = TypeAdapter(tuple[tuple[GradedReply, ...], dict[str, Measurement]])


@dataclass(frozen=True)
class SavedSnapshots:
    """Each is kept in the tracker's folder under the checkpoint's step, so that a stopped repair goes on."""

    run: SavedRun
    plan: Plan

    def take(self, checkpoint: Checkpoint, reference: Snapshot | None) -> Snapshot:
        path = self._folder / f"{checkpoint.step}-{short_hash(checkpoint.stamp())}.json"
        predictions = self._folder / "predictions.safetensors"
        if not path.exists():
            taken = self._taken(checkpoint, reference)
            if taken.predictions:
                write_predictions(predictions, taken.predictions)
            write_bytes(path, _STORED.dump_json((taken.replies, dict(taken.probes))))
        replies, probes = _STORED.validate_json(path.read_bytes())
        return Snapshot(replies, probes, None if reference else read_predictions(predictions))

    def with_circuits(
        self, checkpoint: Checkpoint, taken: Snapshot, base: Snapshot | None, names: Sequence[str]
    ) -> Snapshot:
        """Return the snapshot with these probes' circuits, and each circuit's retention of the base's."""
        assert checkpoint.step is not None
        probes = taken.probes
        if names and self.plan.tracker.on_request:
            model = self.run.hold(checkpoint)
            probes = self.run.tracker_for(model, self.plan.tracker).with_circuits(model, checkpoint.step, probes, names)
        steps = [TrackedStep(0, base.probes if base else probes), TrackedStep(checkpoint.step, probes)]
        return replace(taken, probes=self.plan.tracker.with_retention(steps))

    def circuits_of_base(self, base: Snapshot, names: Sequence[str]) -> dict[str, Circuit]:
        read = [name for name in names if base.probes[name].has_circuit]
        return {name: read_circuit(circuit_path(self._folder, self.plan.tracker.probes, name, 0)) for name in read}

    @property
    def _folder(self) -> Path:
        return self.plan.tracker.folder

    def _taken(self, checkpoint: Checkpoint, reference: Snapshot | None) -> Snapshot:
        assert checkpoint.step is not None and self.plan.suite is not None
        model = self.run.hold(checkpoint)
        tracked = self.run.tracker_for(model, self.plan.tracker).read(model, checkpoint.step)
        for name, cause in tracked.missing.items():
            raise InputError(f"{checkpoint.name} cannot be measured on {name}: {cause}")
        return replace(snapshot(model, self.plan.suite, reference, self.plan.tracker.runtime), probes=tracked.probes)
