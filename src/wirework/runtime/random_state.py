"""Work that happens in the middle of a user's training must not move its random streams."""

import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch


@contextmanager
def same_random_state(device: torch.device) -> Iterator[None]:
    """Restore the global random states after the block, since a metric, a hook or an import may draw from them."""
    python_state = random.getstate()
    numpy_state = np.random.get_state()
    devices = [] if device.type == "cpu" else [device]
    try:
        with torch.random.fork_rng(devices, device_type=device.type):
            yield
    finally:
        random.setstate(python_state)
        np.random.set_state(numpy_state)
