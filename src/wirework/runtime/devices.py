"""Which device a job runs on, and how much memory is free there."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import psutil
import torch

from wirework.errors import InputError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
_KERNELS = attrgetter("cuda.matmul", "cudnn.conv", "cudnn.rnn")(torch.backends)


def choose_device(name: str | None) -> torch.device:
    """Return the named device, or the best one there is."""
    if name in (None, "auto"):
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use device {name!r}: {str(error).splitlines()[0]}") from error


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit is not in what the system reports
        free = min(free, int(CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


@contextmanager
def without_tf32() -> Iterator[None]:
    """Within the block, float32 products keep all their bits, though training may have allowed TF32's ten."""
    allowing = [kernels for kernels in _KERNELS if kernels.fp32_precision == "tf32"]
    try:
        for kernels in allowing:
            kernels.fp32_precision = "ieee"
        yield
    finally:
        for kernels in allowing:
            kernels.fp32_precision = "tf32"


def arithmetic_on(device: torch.device) -> dict[str, Any]:
    """Return what a result records of the accelerator that it was measured on, if it was."""
    if device.type == "cpu":
        return {}
    with without_tf32():
        return {"device": device.type, "tf32": any(kernels.fp32_precision == "tf32" for kernels in _KERNELS)}
