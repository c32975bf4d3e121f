"""The precision of every run: bfloat16, unless the CPU has no instructions for it, and so is ten times slower in it."""

import torch

DTYPE = "bfloat16" if torch.ops.mkldnn._is_mkldnn_bf16_supported() else "float32"


def autocast():
    return torch.autocast("cpu", torch.bfloat16, enabled=DTYPE == "bfloat16")
