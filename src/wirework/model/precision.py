"""The precision that a model loads in when none is named.

It follows from the model's shape and the device's total memory alone. So a base and its fine-tune get the same one,
and so does a run that resumes while other programs hold memory.
"""

from typing import Any

import torch

from wirework.errors import option, warn
from wirework.model.pretrained import empty_model
from wirework.runtime.devices import total_bytes

DTYPES = {name: getattr(torch, name) for name in ("float32", "bfloat16", "float16", "float64")}
ROOM = 1 / 3
"""The most of a device's memory that float32 layers may take. Activations and scores need the rest."""
MOST_BYTES = 16e9
"""Float32 layers never take more than this, however large the device."""


def fitting_precision(config: Any, device: str | None) -> str:
    """Return float32 where it fits comfortably. Otherwise return bfloat16, and say so."""
    module = empty_model(config, torch.float32)
    total = total_bytes(device)
    if _layer_bytes(module) <= min(ROOM * total, MOST_BYTES):
        return "float32"
    whole = sum(weight.nbytes for weight in module.parameters())
    warn(
        f"The model loads in bfloat16, since in float32 its weights would take {whole / 1e9:.0f} GB, and the device "
        f"has {total / 1e9:.0f} GB. To choose another precision, give {option('dtype')}."
    )
    return "bfloat16"


def _layer_bytes(module: Any) -> int:
    """Leave out the embedding and the unembedding, which a fine-tune may have resized or untied."""
    tables = [module.get_input_embeddings(), module.get_output_embeddings()]
    left_out = {id(weight) for table in tables if table is not None for weight in table.parameters()}
    return sum(weight.nbytes for weight in module.parameters() if id(weight) not in left_out)
