"""One line of training on disk: a record of each milestone, and the state that the newest left."""

import shutil
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from wirework.defences.strategy import State
from wirework.store.arrays import read_arrays, require_format, write_arrays
from wirework.store.atomic import write_json
from wirework.store.run import read_json

FORMAT = 1
Record = dict[str, Any]


@dataclass(frozen=True)
class MilestoneStore:
    folder: Path

    def records(self) -> dict[int, Record]:
        """The finished milestones, by number."""
        found = {}
        for path in self.folder.glob("milestone-*.json"):
            require_format(path, stored := read_json(path), "milestone", FORMAT)
            found[stored["number"]] = stored["record"]
        return dict(sorted(found.items()))

    def commit(self, number: int, record: Record, states: Mapping[str, State]) -> None:
        """The record is written last, so a milestone that has one has its state. Then the earlier state goes."""
        for part, state in states.items():
            # NumPy has no bfloat16, and float32 holds it exactly.
            wide = {name: x.float() if x.dtype == torch.bfloat16 else x for name, x in state.items()}
            arrays = {name: value.detach().cpu().numpy() for name, value in wide.items()}
            write_arrays(self.scratch(number) / f"{part}.safetensors", "state", FORMAT, {}, arrays)
        stamped = {"kind": "milestone", "format": FORMAT, "number": number, "record": record}
        write_json(self.folder / f"milestone-{number}.json", stamped)
        self.tidy(keep=number)

    def state(self, number: int, part: str) -> State:
        arrays = read_arrays(self.scratch(number) / f"{part}.safetensors", "state", FORMAT)[1]
        return {name: torch.from_numpy(array) for name, array in arrays.items()}

    def scratch(self, number: int) -> Path:
        """What only a resumed run needs."""
        return self.folder / f"resume-{number}"

    def tidy(self, keep: int | None = None) -> None:
        for folder in self.folder.glob("resume-*"):
            if keep is None or folder != self.scratch(keep):
                shutil.rmtree(folder)
            else:
                shutil.rmtree(folder / "checkpoints", ignore_errors=True)
