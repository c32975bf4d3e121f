"""A function vector, how well it works, and its file."""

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
from wirework.text import html_table, printable, table

FORMAT = 1
LEAST_IN_CONTEXT = 0.25
"""A model that is right on a smaller share of in-context prompts is taken to be unable to do the task."""
ZERO_SHOT = ("vector", "without", "random")
HEADER = ["prompt", "accuracy"]
CONDITIONS = {
    "vector": "zero-shot, with the vector",
    "without": "zero-shot, without it",
    "random": "zero-shot, with a random vector as long",
    "in_context": "in context",
}


@dataclass(frozen=True, eq=False, repr=False)
class Vector:
    """A function vector. Added to the residual stream, it should make the model do a task that no prompt states.

    Attributes:
        values: The vector itself. (D,)
        layer: The layer to whose output it is added.
        heads: The heads that it sums, best first.
        gains: How much likelier each head's mean makes the answer of a shuffled-label prompt. In a model of many
            heads, all but the best are first-order estimates. (L, H)
        accuracy: The zero-shot accuracy on held-out rows with the `vector`, `without` it and with a `random` one, and
            the accuracy `in_context`.
        by_layer: The zero-shot accuracy with the vector added at each layer in turn.
        p_value: The p-value of a sign test over held-out rows, against whichever control gives the larger.
        made: The model, data, settings and notes of the run.
        able: Whether the model can do the task in context.
        on_solved: The zero-shot accuracies on only the held-out rows that the model solves in context, as Todd et al.
            report them.

    Example:
        >>> rows = [{"prompt": f"{number} is", "answer": "odd" if number % 2 else "even"} for number in range(20)]
        >>> ww.vector(model, rows, shots=3, prompts=4, heads=2).save("parity.vector")
        >>> vector = ww.load("parity.vector")
        >>> list(vector.accuracy)
        ['vector', 'without', 'random', 'in_context']
        >>> from transformers import AutoModelForCausalLM
        >>> module = AutoModelForCausalLM.from_pretrained(model)
        >>> with vector.inject(module):
        ...     tokens = module.generate(max_new_tokens=1)
    """

    values: Scores  # (D,)
    layer: int
    heads: Sequence[str]
    gains: Scores
    accuracy: Mapping[str, float]
    by_layer: Sequence[float]
    p_value: float
    made: Mapping[str, Any]
    able: bool = True
    on_solved: Mapping[str, float] | None = None

    @property
    def finding(self) -> str:
        """The result in a sentence or two."""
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
        """Add the vector to a loaded model at the last token of each pass, as in `generate`.

        Args:
            model: A loaded `transformers` model.
            layer: The layer to add it after. By default it is the vector's own.
            family: The model's `Family`, if wirework does not know it.

        Returns:
            A context manager. When its block ends, the model is as it was.
        """
        import torch

        from wirework.engine.reading import read_anatomy
        from wirework.engine.steer import AddVector, adding
        from wirework.model.language_model import LanguageModel
        from wirework.model.load import name_of, unwrap

        module = unwrap(model)
        if layer is None:
            layer = self.layer
        found = read_anatomy(LanguageModel(module, None, name_of(module)), family)
        if found.graph.width != len(self.values) or not 0 <= layer < found.graph.layers:
            raise InputError(f"A vector of width {len(self.values)} at layer {layer} does not fit {found.graph}.")
        return adding(found, AddVector(layer, torch.tensor(self.values)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the vector to a file that `load` opens.

        Args:
            path: The file, whose name usually ends in `.vector`.
        """
        write_arrays(Path(path), "vector", FORMAT, self.to_json(), {"values": self.values, "gains": self.gains})

    def to_json(self) -> dict[str, Any]:
        """Return everything but the arrays, as `wirework vector --json` prints it."""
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
        return printable(f"{self.finding}\n{table(HEADER, self._rows())}\n{heads}")

    def _repr_html_(self) -> str:
        return html_table(self.finding, HEADER, self._rows())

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
    finite = all(np.isfinite(array).all() for array in arrays.values())
    if not (shaped and finite and 0 <= vector.layer < len(vector.gains)):
        raise InputError(f"{path} is damaged: its arrays do not fit its header.")
    return vector
