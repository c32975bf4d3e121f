"""The common options, declared once. An editor's hints, the checks on values and the command line's flags follow.

This file imports nothing heavy, so that `wirework --help` is instant.
"""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Annotated, Any, Literal, TypedDict, get_args, get_origin, get_type_hints

from wirework.errors import InputError
from wirework.model.families import Family

PathLike = str | os.PathLike[str]
# Each also takes any string, so that one which is only known at run time needs no cast.
GraphName = Literal["heads", "paper", "gated"] | str
DtypeName = Literal["float32", "bfloat16", "float16", "float64"] | str
MetricName = Literal["nll", "logit-diff", "prob-diff", "choice", "kl"] | str
ScoreName = Literal["eap", "eap-ig"] | str


@dataclass(frozen=True)
class Setting:
    """What an option's annotation says beside its type."""

    help: str
    kind: type = str
    """The type of its value on the command line."""
    least: int | None = None
    positive: bool = False
    negatable: bool = False
    """Whether its flag has a `--no-` form."""

    def require_valid(self, name: str, value: Any) -> None:
        if self.kind is bool and value not in (True, False):  # the text "false" would count as true
            raise InputError(f"{name} must be True or False, and is {value!r}.")
        if self.kind not in (int, float):
            return
        is_number = isinstance(value, Real) and math.isfinite(value)
        if self.positive and not (is_number and value > 0):
            raise InputError(f"{name} must be above zero, and is {value!r}.")
        if self.kind is int and not (isinstance(value, Integral) and int(value) >= (self.least or 0)):
            bound = "" if self.least is None else f" of at least {self.least}"
            raise InputError(f"{name} must be a whole number{bound}, and is {value!r}.")
        if not (is_number and value >= 0):
            raise InputError(f"{name} cannot be negative, and is {value!r}.")


class MachineOptions(TypedDict, total=False):
    """How a model is loaded and run."""

    batch_tokens: Annotated[int | None, Setting("Tokens in a batch.  [default: by free memory]", int, least=1)]
    tokenizer: Annotated[Any, Setting("A name or folder to take it from.  [default: the model's own]")]
    family: Annotated[
        Family | str | Mapping[str, Any] | None, Setting("A known family that the model is built like, or a TOML file.")
    ]
    device: Annotated[str | None, Setting("cpu, cuda, mps... or spread, over every GPU.  [default: the best]")]
    dtype: Annotated[DtypeName | None, Setting("float32, bfloat16, float16 or float64.  [default: what fits]")]
    progress: bool


class SeriesOptions(MachineOptions, total=False):
    """The common options but for `base`, which a job over a series of checkpoints takes in its own sense."""

    graph: Annotated[GraphName, Setting("heads, or the component graph: paper or gated.  [default: heads]")]
    limit: Annotated[
        int | None, Setting("Use a seeded sample of this many rows, or prompts of an ability.", int, least=1)
    ]
    seed: Annotated[int, Setting("Decides every random choice.  [default: 0]", int, least=0)]
    columns: Annotated[Mapping[str, str] | None, Setting("Our name for a column, then yours: prompt=text.", list)]
    encoding: Annotated[str | None, Setting("Of your text files, such as cp1252.  [default: UTF-8]")]
    bos: Annotated[bool, Setting("Put one start token before each prompt.", bool, negatable=True)]
    chat: Annotated[bool, Setting("Put prompts in the chat template.", bool, negatable=True)]
    max_tokens: Annotated[
        int | None, Setting("Shorten longer rows.  [default: 1024, or for a task what the model reads]", int, least=2)
    ]
    distributed: bool


class CommonOptions(SeriesOptions, total=False):
    """What every job that takes a model and data can be told. docs/reference.md describes each."""

    base: Annotated[PathLike | None, Setting("The model under an adapter.  [default: the one that it names]")]


def settings_of(options: type) -> dict[str, Setting]:
    """Return the declared settings of a `TypedDict` of options. One with no `Setting` is for Python alone."""
    hints = get_type_hints(options, include_extras=True)
    return {name: get_args(hint)[1] for name, hint in hints.items() if get_origin(hint) is Annotated}


def require_valid(options: type, given: Mapping[str, Any]) -> None:
    for name, setting in settings_of(options).items():
        if given.get(name) is not None:
            setting.require_valid(name, given[name])
