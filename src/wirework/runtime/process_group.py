"""The processes that share one job under `torchrun` or `accelerate launch`."""

import io
import os
import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cache
from typing import Any, TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from wirework.errors import InputError

T = TypeVar("T")
PATIENCE = timedelta(days=30)
"""How long a process waits for the others' work. One that dies is noticed at once."""


@dataclass(frozen=True)
class ProcessGroup:
    """Every process must make the same calls of the methods that exchange values, in the same order."""

    rank: int = 0
    size: int = 1

    @classmethod
    def launched(cls, device: str | None = None) -> "ProcessGroup":
        """Return the processes that were started together, or this one alone."""
        if not dist.is_available() or not (dist.is_initialized() or int(os.environ.get("WORLD_SIZE", 1)) > 1):
            return cls()
        if not dist.is_initialized():
            from accelerate import PartialState  # it also gives each process its own accelerator

            PartialState(cpu=device == "cpu" or not torch.accelerator.is_available())
        return cls(dist.get_rank(), dist.get_world_size())

    @property
    def is_main(self) -> bool:
        """Whether this is the one process that writes and prints."""
        return self.rank == 0

    def shard(self, items: Sequence[T]) -> Sequence[T]:
        """Return this process's part of the work, which may be empty."""
        return items[self.rank :: self.size]

    def gather(self, value: T) -> list[T]:
        """Return every process's value, by rank. Tensors arrive on the CPU."""
        if self.size == 1:
            return [value]
        packed: list[Any] = [None] * self.size
        dist.all_gather_object(packed, packed_on_host(value), _patient_group(dist.group.WORLD))
        return [pickle.loads(one) for one in packed]

    def broadcast(self, value: T) -> T:
        """Return the main process's value."""
        return self.gather(value)[0]

    def all_reduce(self, tensors: Sequence[Tensor]) -> None:
        """Replace each tensor by its sum over the processes."""
        if self.size > 1:
            for tensor in tensors:
                dist.all_reduce(tensor)

    def on_each(self, job: Callable[[], T]) -> list[T]:
        """Run a job in every process. All get every result, or all raise if any one fails."""
        try:
            result = job()
        except Exception as error:
            kind = InputError if isinstance(error, InputError) else RuntimeError
            self.gather((None, kind(str(error))))
            raise
        outcomes = self.gather((result, None))
        for _, failure in outcomes:
            if failure is not None:
                raise failure
        return [result for result, _ in outcomes]

    def on_main(self, job: Callable[[], T]) -> T:
        """Run a job in the main process alone. All get its result, or all raise if it fails."""
        return cast(T, self.on_each(lambda: job() if self.is_main else None)[0])


ALONE = ProcessGroup()


def packed_on_host(value: Any) -> bytes:
    """Pickle a value with its tensors on the CPU. Otherwise each would be opened on the card that it came from."""

    class Pickler(pickle.Pickler):
        def reducer_override(self, part: Any) -> Any:
            if isinstance(part, Tensor) and not part.is_cpu:
                return part.detach().cpu().__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            return NotImplemented

    with io.BytesIO() as file:
        Pickler(file).dump(value)
        return file.getvalue()


@cache
def _patient_group(world: Any) -> Any:
    """Return the same processes as a group on the CPU. NCCL would end a job that keeps one waiting for ten minutes."""
    return dist.new_group(backend="gloo", timeout=PATIENCE)
