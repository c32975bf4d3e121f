"""A gentle fine-tune moves a 16-bit weight by about one step. Rounding to the nearest would drop any finer change."""

import torch
from torch import Tensor


def rounded(values: Tensor, dtype: torch.dtype) -> Tensor:
    """Round each value up or down at random, so that it is right on average. It is the same every time."""
    nearest = values.to(dtype)
    if dtype.itemsize >= 4 or dtype == values.dtype:
        return nearest
    error = values - nearest
    other = nearest.nextafter(torch.where(error < 0, -torch.inf, torch.inf).to(dtype))
    chances = torch.rand(values.shape, generator=torch.Generator().manual_seed(0)).to(values.device)
    return torch.where(chances < error / (other - nearest), other, nearest)
