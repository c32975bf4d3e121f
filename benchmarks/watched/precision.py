"""The precision of every run: bfloat16, unless the CPU has no instructions for it, and so is far slower in it."""

import torch

DTYPE = "bfloat16" if torch.cpu._is_avx512_bf16_supported() else "float32"


def autocast():
    return torch.autocast("cpu", torch.bfloat16, enabled=DTYPE == "bfloat16")
