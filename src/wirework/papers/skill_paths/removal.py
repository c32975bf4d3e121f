"""Run texts with edges cut, and see how much of the model's own output is left."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from wirework.circuit.graph import Mask
from wirework.data.tokens import Tokens
from wirework.engine.metrics import Readout
from wirework.engine.patch import patch
from wirework.papers.skill_paths.job_cache import PASSES, Job, JobCache
from wirework.papers.skill_paths.samples import in_groups
from wirework.papers.skill_paths.texts import next_token, paired
from wirework.store.arrays import Arrays


class Outcome(NamedTuple):
    same: Mask
    """Whether the top token is still the untouched model's. (P,)"""
    kl: Any  # (P,)
    log_probs: Any
    """Of the tokens asked for. (P, tokens)"""

    def summary(self) -> dict[str, float]:
        return {"accuracy": float(self.same.mean()), "kl": max(float(self.kl.mean()), 0.0)}


def run_with(
    cache: JobCache,
    label: str,
    texts: Sequence[Tokens],
    circuits: Callable[[int], Mapping[Any, Mask]],
    tokens: Sequence[int] = (),
    ablation: str = "interchange",
) -> dict[Any, Outcome]:
    """Run every text under each named circuit. `circuits` takes a group's number, so random ones can vary by group."""
    jobs, places = [], []
    for number, group in enumerate(in_groups(texts)):
        packed = {name: np.packbits(kept).tobytes() for name, kept in circuits(number).items()}
        distinct = list(dict.fromkeys(packed.values()))
        places.append({name: distinct.index(bits) for name, bits in packed.items()})
        inputs = ["removal", group, list(tokens), hashlib.sha256(b"".join(distinct)).hexdigest()]
        if ablation != "interchange":
            inputs.append(ablation)
        jobs.append(Job(inputs, partial(_run, cache, group, distinct, tokens, ablation)))
    parts = list(zip(cache.do(label, PASSES, jobs), places, strict=True))
    values = {name: np.concatenate([part["values"][place[name]] for part, place in parts]) for name in places[0]}
    return {name: Outcome(own[:, 0] > 0, own[:, 1], own[:, 2:]) for name, own in values.items()}


def _run(
    cache: JobCache, texts: Sequence[Tokens], circuits: Sequence[bytes], tokens: Sequence[int], ablation: str
) -> Arrays:
    def measure(out: Readout) -> Tensor:
        own, clean = next_token(out), next_token(out.clean or out)
        same = own.argmax(1) == clean.argmax(1)
        kl = (clean.exp() * (clean - own)).sum(1)
        return torch.column_stack([same.to(own), kl, own[:, list(tokens)]]).float()

    size = cache.model.graph.size
    pairs = paired(cache, texts)
    weights = [torch.from_numpy(np.unpackbits(np.frombuffer(bits, np.uint8), count=size) > 0) for bits in circuits]
    values = patch(cache.model, pairs, weights, measure, cache.runtime.alone(), ablation=ablation)
    in_order = np.argsort([pair.row for pair in pairs])
    return {"values": values.numpy()[:, in_order]}
