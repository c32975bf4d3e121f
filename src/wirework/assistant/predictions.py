"""The reference model's replies and what it expected along them, which stand in for a second copy of it."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from wirework.data.tokens import Tokens
from wirework.engine.divergence import Recording
from wirework.errors import InputError
from wirework.store.arrays import read_arrays, write_arrays

KIND, FORMAT = "reference", 1


@dataclass(frozen=True)
class Predictions:
    own_prompts: Sequence[str]
    """The prompts that it wrote itself, which follow the given ones."""
    replies: Sequence[Tokens]
    texts: Sequence[str]
    """The replies as its own tokenizer reads them."""
    recording: Recording


def write_predictions(path: Path, reference: Predictions) -> None:
    header = {"own_prompts": reference.own_prompts, "replies": reference.replies, "texts": reference.texts}
    tokens, log_probs = reference.recording.tokens.numpy(), reference.recording.log_probs.numpy()
    arrays = {"tokens": tokens.astype(np.min_scalar_type(tokens.max())), "log_probs": log_probs}
    write_arrays(path, KIND, FORMAT, header, arrays)


def read_predictions(path: Path) -> Predictions:
    header, arrays = read_arrays(path, KIND, FORMAT)
    try:
        replies = [tuple(reply) for reply in header["replies"]]
        tokens, log_probs = torch.from_numpy(arrays["tokens"].astype(np.int64)), torch.from_numpy(arrays["log_probs"])
        recording = Recording(tuple(map(len, replies)), tokens, log_probs)
        return Predictions(header["own_prompts"], replies, header["texts"], recording)
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}).") from error
