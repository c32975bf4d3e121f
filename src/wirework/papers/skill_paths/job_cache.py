"""The jobs of one run on one model. Each is done once, by one process, and its outcome is kept."""

import hashlib
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from wirework.circuit.circuit import Circuit, read_circuit
from wirework.data.tokens import Encoder
from wirework.errors import InputError
from wirework.model.anatomy import HookedModel
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.store.arrays import Arrays, read_arrays, write_arrays
from wirework.store.earlier import as_first_released

T = TypeVar("T")
FORMAT = 1


class Job(NamedTuple):
    inputs: Any
    """Whatever decides the outcome, beside the model. The outcome is kept under a hash of it."""
    run: Callable[[], Any]


@dataclass(frozen=True)
class CacheKind(Generic[T]):
    """A kind of outcome: the pattern of its files' names, and how one is read and written."""

    pattern: str
    read: Callable[[Path], T]
    write: Callable[[T, Path], None]


CIRCUITS = CacheKind[Circuit]("circuits/{}.circuit", read_circuit, Circuit.save)
PASSES = CacheKind[Arrays](
    "passes/{}.safetensors",
    lambda path: read_arrays(path, "passes", FORMAT)[1],
    lambda arrays, path: write_arrays(path, "passes", FORMAT, {}, arrays),
)


@dataclass(frozen=True)
class JobCache:
    """Does jobs on one model, and with a folder, keeps each outcome there so that it is never worked out twice."""

    model: HookedModel
    encoder: Encoder
    seed: int = 0
    folder: Path | None = None
    runtime: Runtime = DEFAULT
    """A job is done by one process, so it passes `runtime.alone()` to an operation that would share its rows."""

    @cached_property
    def identity(self) -> dict[str, str]:
        return self.model.identity()

    def file(self, kind: CacheKind[T], inputs: Any) -> str:
        """Return where a job's outcome lies in the folder. One that release 0.1.0 kept there has the name it gave."""

        def named_by(model: Mapping[str, str]) -> str:
            everything = json.dumps([model, self.model.graph.kind, self.seed, inputs], sort_keys=True)
            return kind.pattern.format(hashlib.sha256(everything.encode()).hexdigest()[:20])

        if self.folder:
            earlier = named_by(as_first_released(self.identity))
            if (self.folder / earlier).exists():
                return earlier
        return named_by(self.identity)

    def do(self, label: str, kind: CacheKind[T], jobs: Sequence[Job]) -> Iterator[T]:
        """Yield the jobs' outcomes in order, in every process. In each round, every process takes one job."""
        at_a_time = self.runtime.processes.size
        for start in range(0, len(jobs), at_a_time):
            self.runtime.progress(label, start, len(jobs))
            yield from self._round(kind, jobs[start : start + at_a_time])
        self.runtime.progress(label, len(jobs), len(jobs))

    def _round(self, kind: CacheKind[T], jobs: Sequence[Job]) -> list[T]:
        processes = self.runtime.processes
        paths = [self.folder / self.file(kind, job.inputs) if self.folder else None for job in jobs]
        kept = processes.on_main(lambda: [_opened(kind, path) for path in paths])
        missing = [number for number, outcome in enumerate(kept) if outcome is None]
        parts = processes.on_each(lambda: {number: jobs[number].run() for number in processes.shard(missing)})
        new = {number: outcome for part in parts for number, outcome in part.items()}

        def keep() -> None:
            for number, outcome in new.items():
                if path := paths[number]:
                    kind.write(outcome, path)

        processes.on_main(keep)
        return [new[number] if outcome is None else outcome for number, outcome in enumerate(kept)]


def _opened(kind: CacheKind[T], path: Path | None) -> T | None:
    try:
        return kind.read(path) if path else None
    except InputError:  # absent or damaged: the work is done again
        return None
