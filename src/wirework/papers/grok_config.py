"""The tables of a `wirework grok` config."""

from typing import Literal, Self

from pydantic import Field, model_validator

from wirework.inputs.config import Count, Location, Scoring, Section
from wirework.papers.config import Training


class ModelTable(Section):
    """The `[model]` table."""

    name: Location | None = Field(default=None, min_length=1)
    """A pretrained model. Without one, a Llama of the shape below starts from random weights."""
    layers: Count = 2
    width: Count = 64
    heads: Count = 8
    mlp_width: Count = 256
    init_scale: float = Field(default=0.1, gt=0)

    @model_validator(mode="after")
    def _heads_fit(self) -> Self:
        if self.width % (2 * self.heads):  # rotary embeddings turn a head's dimensions in pairs
            raise ValueError(f"a width of {self.width} does not give each of {self.heads} heads an even width.")
        return self


class DataTable(Section):
    """The `[data]` table."""

    train: Location
    """`modular`, `word-problems`, or any data that wirework reads."""
    validation: Location | None = None
    train_share: float = Field(default=0.8, gt=0, lt=1)
    """The share of the rows to train on, where no validation data is named."""
    modulus: int = Field(default=47, ge=7, le=1000)
    rows: int | None = Field(default=None, ge=24, le=1_000_000)
    """How many word problems to write, or how many of a file's rows to use."""
    held_out: Literal["numbers", "combinations"] = "numbers"
    """What validation's word problems have that training's do not."""
    largest_number: int = Field(default=99, ge=7, le=99)
    """The largest number in a word problem's question."""
    columns: dict[str, str] | None = None
    bos: bool = True
    chat: bool = False
    max_tokens: int | None = Field(default=None, ge=2)


class MonitorTable(Scoring):
    """The `[monitor]` table."""

    every: Count = 100
    rows: int = Field(default=256, ge=12)
    """The rows of each set that stability is measured on."""
    accuracy_rows: Count = 1024
    by: str | None = None
    alpha: float = Field(default=0.05, gt=0, lt=1)
    stop_on: list[Literal["grokking", "stability-rise", "stability-fall"]] = Field(default_factory=list)
    batch_tokens: Count | None = None


class Grok(Section):
    """The whole config."""

    seed: int = Field(default=0, ge=0, lt=2**32)
    model: ModelTable = ModelTable()
    data: DataTable
    training: Training = Training()
    monitor: MonitorTable = MonitorTable()
