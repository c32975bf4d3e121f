"""Defences against forgetting. A new one is one file here, and its name in STRATEGIES and StrategyName."""

from collections.abc import Callable
from functools import partial
from typing import Literal

from wirework.assistant.defence.strategy import Strategy
from wirework.assistant.defence.uniform import Uniform
from wirework.papers.forgetting.strategies.ewc import Ewc
from wirework.papers.forgetting.strategies.fixed_circuit import FixedCircuit, FixedRetention
from wirework.papers.forgetting.strategies.fixed_fv import FixedFv
from wirework.papers.forgetting.strategies.sgr import Sgr

StrategyName = (
    Literal[
        "none",
        "uniform",
        "sgr",
        "uniform-interleaved",
        "sgr-interleaved",
        "ewc",
        "fixed-fv",
        "fixed-circuit",
        "fixed-retention",
    ]
    | str
)
"""The keys of STRATEGIES, for an editor to complete."""
STRATEGIES: dict[str, Callable[..., Strategy]] = {
    "none": Strategy,
    "uniform": Uniform,
    "sgr": Sgr,
    "uniform-interleaved": partial(Uniform, rehearses=False),
    "sgr-interleaved": partial(Sgr, rehearses=False),
    "ewc": Ewc,
    "fixed-fv": FixedFv,
    "fixed-circuit": FixedCircuit,
    "fixed-retention": FixedRetention,
}

MATCHED = {"uniform": "sgr", "uniform-interleaved": "sgr-interleaved"}
"""In a comparison, each of these keeps as many rows of each task as the other did."""
