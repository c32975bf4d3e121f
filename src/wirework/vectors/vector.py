"""A function vector, how well it works, and its file."""

import html
import os
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wirework.circuit.circuit import Scores
from wirework.errors import InputError
from wirework.store.arrays import read_arrays, write_arrays
from wirework.text import printable, table

FORMAT = 1
LEAST_IN_CONTEXT = 0.25
"""A model that is right on a smaller share of in-context prompts is taken to be unable to do the task."""
ZERO_SHOT = ("vector", "without", "random")
CONDITIONS = {
    "vector": "zero-shot, with the vector",
    "without": "zero-shot, without it",
    "random": "zero-shot, with a random vector as long",
    "in_context": "in context",
}


@dataclass(frozen=True, eq=False, repr=False)
class Vector:
    """Added to the stream, it should make the model do a task that the prompt does not state."""

    values: Scores  # (D,)
    layer: int
    """It is added to this layer's output."""
    heads: Sequence[str]
    """Those that it sums, best first."""
    gains: Scores
    """How much likelier each head's mean makes the answer of a shuffled-label prompt. (L, H)

    In a model of many heads, all but the best are first-order estimates.
    """
    accuracy: Mapping[str, float]
    by_layer: Sequence[float]
    """Zero-shot accuracy with it added at each layer instead."""
    p_value: float
    """Of a sign test over held-out rows, against whichever control gives the larger."""
    made: Mapping[str, Any]
    able: bool = True
    """Whether the model can do the task in context."""
    on_solved: Mapping[str, float] | None = None
    """The zero-shot accuracies on only the held-out rows that the model solves in context, as Todd et al. report."""

    @property
    def finding(self) -> str:
        own, without, random = (self.accuracy[name] for name in ZERO_SHOT)
        verdict = "beats both controls" if self.p_value <= 0.05 else "does not detectably beat both controls"
        finding = (
            f"The vector {verdict}: with no example in the prompt, the model is right on {own:.0%} of rows with it, "
            f"{without:.0%} without it and {random:.0%} with a random vector (p = {self.p_value:.2g})."
        )
        if not self.able:
            return f"The model cannot do this task in context. {finding}"
        if self.on_solved is None:
            return finding
        return f"{finding} Of the rows that it solves in context, the vector gets {self.on_solved['vector']:.0%} right."

    def inject(self, model: Any, layer: int | None = None, family: Any = None) -> AbstractContextManager[Any]:
        """Within the block, a loaded model has the vector added at the last token of each pass, as in `generate`."""
        import torch

        from wirework.engine.steer import AddVector, adding
        from wirework.model.anatomy import HookedModel
        from wirework.model.families import family_of
        from wirework.model.load import name_of, unwrap

        module, layer = unwrap(model), self.layer if layer is None else layer
        found = HookedModel(module, None, name_of(module), family or family_of(module.config.model_type))
        if found.graph.width != len(self.values) or not 0 <= layer < found.graph.layers:
            raise InputError(f"A vector of width {len(self.values)} at layer {layer} does not fit {found.graph}.")
        return adding(found, AddVector(layer, torch.tensor(self.values)))

    def save(self, path: str | os.PathLike[str]) -> None:
        write_arrays(Path(path), "vector", FORMAT, self.to_json(), {"values": self.values, "gains": self.gains})

    def to_json(self) -> dict[str, Any]:
        return {
            "accuracy": dict(self.accuracy),
            "on_solved": None if self.on_solved is None else dict(self.on_solved),
            "able": self.able,
            "p_value": self.p_value,
            "layer": self.layer,
            "by_layer": list(self.by_layer),
            "heads": list(self.heads),
            "length": float(np.linalg.norm(self.values)),
            "made": dict(self.made),
        }

    def __repr__(self) -> str:
        heads = f"Added after layer {self.layer}; sums {', '.join(self.heads)}."
        return printable(f"{self.finding}\n{table(['prompt', 'accuracy'], self._rows())}\n{heads}")

    def _repr_html_(self) -> str:
        rows = "".join(f"<tr><td>{name}</td><td>{value}</td></tr>" for name, value in self._rows())
        return f"<p>{html.escape(self.finding)}</p><table><tr><th>prompt</th><th>accuracy</th></tr>{rows}</table>"

    def _rows(self) -> list[list[str]]:
        return [[words, f"{self.accuracy[name]:.2f}"] for name, words in CONDITIONS.items()]


def read_vector(path: Path) -> Vector:
    header, arrays = read_arrays(path, "vector", FORMAT)
    try:
        on_solved = header.get("on_solved")  # a file may lack this key and `able`
        vector = Vector(
            values=arrays["values"],
            layer=int(header["layer"]),
            heads=[str(head) for head in header["heads"]],
            gains=arrays["gains"],
            accuracy={name: float(header["accuracy"][name]) for name in CONDITIONS},
            by_layer=[float(accuracy) for accuracy in header["by_layer"]],
            p_value=float(header["p_value"]),
            made=dict(header["made"]),
            able=bool(header.get("able", float(header["accuracy"]["in_context"]) >= LEAST_IN_CONTEXT)),
            on_solved=None if on_solved is None else {name: float(on_solved[name]) for name in ZERO_SHOT},
        )
    except (KeyError, TypeError, ValueError, OverflowError) as error:
        raise InputError(f"{path} is damaged: its header is not a vector's ({error}).") from error
    shaped = vector.values.ndim == 1 and vector.gains.ndim == 2 and len(vector.gains) == len(vector.by_layer)
    if not (shaped and 0 <= vector.layer < len(vector.gains) and all(np.isfinite(x).all() for x in arrays.values())):
        raise InputError(f"{path} is damaged: its arrays do not fit its header.")
    return vector
