"""Which device a job runs on, and how much memory it has."""

import ctypes
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from operator import attrgetter
from pathlib import Path
from typing import Any

import psutil
import torch

from wirework.errors import InputError

CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
if torch.__version__ >= "2.9":  # which has new switches for TF32, and refuses to read the old ones once they are used
    _KERNELS: tuple[Any, ...] = attrgetter("cuda.matmul", "cudnn.conv", "cudnn.rnn")(torch.backends)
    TF32_SWITCH: tuple[str, Any, Any] = ("fp32_precision", "tf32", "ieee")
    """The switch's name, its value when on, and its value when off."""
else:
    _KERNELS = attrgetter("cuda.matmul", "cudnn")(torch.backends)
    TF32_SWITCH = ("allow_tf32", True, False)


def choose_device(name: str | None) -> torch.device:
    """Return the named device, or the best one there is."""
    if name in (None, "auto"):
        accelerator = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
        return accelerator or torch.device("cpu")
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"Cannot use device {name!r}: {str(error).splitlines()[0]}") from error


def total_bytes(name: str | None) -> int:
    """Return all the memory of the named device, whatever is in use. `spread` has that of every card."""
    device = choose_device(None if name == "spread" else name)
    if device.type == "cuda":
        cards = range(torch.cuda.device_count()) if name == "spread" else [device]
        return sum(torch.cuda.mem_get_info(card)[1] for card in cards)
    total = psutil.virtual_memory().total
    with suppress(OSError, ValueError):  # a container's limit is not in what the system reports
        total = min(total, int(CONTAINER_LIMIT.read_text()))
    return total


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    free = psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # a container's limit is not in what the system reports
        free = min(free, int(CONTAINER_LIMIT.read_text()) - psutil.Process().memory_info().rss)
    return free


def release_freed_memory() -> None:
    """The C library of Linux keeps what many tensors of middling size have freed, and a large one cannot use it."""
    if sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
        trim(0)


@contextmanager
def without_tf32() -> Iterator[None]:
    """Within the block, float32 products keep all their bits, though training may have allowed TF32's ten."""
    switch, on, off = TF32_SWITCH
    allowing = _allowing_tf32()
    try:
        for kernels in allowing:
            setattr(kernels, switch, off)
        yield
    finally:
        for kernels in allowing:
            setattr(kernels, switch, on)


@contextmanager
def without_cudnn_attention() -> Iterator[None]:
    """Within the block, attention takes another fused kernel.

    Recent cards would take cuDNN's, which compiles itself for each new shape. Nearly each of our passes has one.
    """
    before = torch.backends.cuda.cudnn_sdp_enabled()
    torch.backends.cuda.enable_cudnn_sdp(False)
    try:
        yield
    finally:
        torch.backends.cuda.enable_cudnn_sdp(before)


def arithmetic_on(device: torch.device) -> dict[str, Any]:
    """Return what a result records of the accelerator that it was measured on, if it was."""
    if device.type == "cpu":
        return {}
    with without_tf32():
        return {"device": device.type, "tf32": bool(_allowing_tf32())}


def _allowing_tf32() -> list[Any]:
    switch, on, _ = TF32_SWITCH
    return [kernels for kernels in _KERNELS if getattr(kernels, switch) == on]
