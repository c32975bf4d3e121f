"""One strategy's training on disk: a record of each milestone, and the state that the newest left."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from wirework.assistant.defence.strategy import State
from wirework.store.arrays import read_arrays, require_format, write_arrays
from wirework.store.atomic import write_json
from wirework.store.run import read_json

FORMAT = 1
Record = dict[str, Any]


@dataclass(frozen=True)
class MilestoneStore:
    """The folder of one strategy and seed, or of the start that a seed's strategies share."""

    folder: Path

    def records(self) -> dict[int, Record]:
        """Return the finished milestones, by number."""
        found = {}
        for path in self.folder.glob("milestone-*.json"):
            stored = read_json(path)
            require_format(path, stored, "milestone", FORMAT)
            found[stored["number"]] = stored["record"]
        return dict(sorted(found.items()))

    def commit(self, number: int, record: Record, states: Mapping[str, Mapping[str, Tensor]]) -> None:
        """Store a milestone, and delete the earlier state. The record goes last, so it vouches for the state."""
        for part, state in states.items():
            # NumPy has no bfloat16, and float32 holds it exactly.
            wide = {name: value.float() if value.dtype == torch.bfloat16 else value for name, value in state.items()}
            arrays = {name: value.detach().cpu().numpy() for name, value in wide.items()}
            write_arrays(self.scratch(number) / f"{part}.safetensors", "state", FORMAT, {}, arrays)
        stamped = {"kind": "milestone", "format": FORMAT, "number": number, "record": record}
        write_json(self.folder / f"milestone-{number}.json", stamped)
        self.tidy(keep=number)

    def state(self, number: int, part: str) -> State:
        """Return one part of the state that a milestone left."""
        arrays = read_arrays(self.scratch(number) / f"{part}.safetensors", "state", FORMAT)[1]
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def scratch(self, number: int) -> Path:
        """Return the folder for what only a resumed run needs of a milestone."""
        return self.folder / f"resume-{number}"

    def tidy(self, keep: int | None = None) -> None:
        """Delete what only a resumed run needs, except the state of the milestone to `keep`."""
        for folder in self.folder.glob("resume-*"):
            if keep is None or folder != self.scratch(keep):
                shutil.rmtree(folder)
            else:
                shutil.rmtree(folder / "checkpoints", ignore_errors=True)
