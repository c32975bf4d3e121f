"""How rows are read, tokenised, lined up and grouped, and what a run will cost, before any weights load."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import zip_longest
from typing import Any, Unpack

from wirework.data.load import Data
from wirework.data.subtasks import By
from wirework.data.tokens import Pair
from wirework.engine.cost import cost_of, operations_per_second
from wirework.engine.layouts.batch import shared_prefix
from wirework.engine.metrics import Metric, MetricFunction, choose_metric
from wirework.engine.score import IG_STEPS, Score
from wirework.errors import InputError, warn
from wirework.inputs.declared import CommonOptions, MetricName, ScoreName
from wirework.inputs.options import Options
from wirework.inputs.probe import Probe, prepare
from wirework.model.anatomy import HookedModel
from wirework.model.load import Source, load_shape
from wirework.runtime.devices import choose_device, free_bytes
from wirework.runtime.runtime import Runtime
from wirework.similarity.memory import stability_bytes, stability_shortage
from wirework.text import ShownAsText, on_one_line

SHOWN = 3
MOST_ANSWERS = 4
WIDEST = 14
"""Tokens printed of one text. A longer one loses its start."""


@dataclass(frozen=True, repr=False)
class Preview(ShownAsText):
    """How a task's rows are read, and what scoring them will cost. `preview` returns one.

    Attributes:
        data: The name of the data.
        rows: The number of rows.
        columns: The other columns, which rows can be grouped by.
        tokens: The prompts' `shortest`, `median` and `longest` length, and the share that is a `shared` prefix.
        subtasks: The number of rows in each subtask. It is empty if the rows cannot be grouped.
        examples: The first rows, token by token.
        cost: Estimates of `edges`, `operations`, `seconds`, `weight_bytes` and `work_bytes`, and the device's
            `free_bytes`. The tables of scores take `table_bytes` on the CPU, so only there are they in `work_bytes`.
        notes: What the user should know before a run.

    Example:
        >>> ww.preview(model, "addition", by="split-half", limit=12).columns
        ['carry', 'digits']
    """

    data: str
    rows: int
    columns: Sequence[str]
    tokens: Mapping[str, float]
    subtasks: Mapping[str, int]
    examples: Sequence[Mapping[str, Any]]
    cost: Mapping[str, float]
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        """Return the attributes as a dict, as `wirework preview --json` prints them."""
        return asdict(self)

    def __repr__(self) -> str:
        tokens = self.tokens
        lines = [
            f"{self.data}: {self.rows:,} rows of {tokens['shortest']} to {tokens['longest']} tokens (median "
            f"{tokens['median']}); {tokens['shared']:.0%} are a prefix shared with the counterfactual.",
            f"Other columns: {', '.join(self.columns) or 'none'}",
            f"Subtasks: {', '.join(f'{name} ({rows})' for name, rows in self.subtasks.items()) or 'none'}",
        ]
        for example in self.examples:
            lines += ["", *_example_lines(example)]
        lines += ["", _cost_line(self.cost)]
        return "\n".join(map(on_one_line, lines))


def preview(
    model: Source,
    data: Data,
    *,
    by: By | None = None,
    method: ScoreName = "eap-ig",
    metric: MetricName | MetricFunction = "nll",
    steps: int = IG_STEPS,
    **options: Unpack[CommonOptions],
) -> Preview:
    """Show what `stability` would do with these rows, without loading any weights.

    Args:
        model: A hub name, a folder, or a loaded `transformers` model.
        data: A file or folder of rows, a built-in task's name, or rows in memory.
        by: How to group rows into subtasks, as for `stability`. Rows that cannot be grouped are shown ungrouped.
        method: `eap` or `eap-ig`.
        metric: `nll`, `logit-diff`, `prob-diff`, `choice`, `kl`, or a function that gives a loss.
        steps: The steps of `eap-ig`.
        **options: The common options, such as `limit`, `columns` and `chat`.

    Returns:
        The rows' `tokens` and `subtasks`, the first `examples` as the model will see them, and the `cost`.

    Example:
        >>> ww.preview(model, "addition", by="split-half", limit=12).subtasks
        {'half 1': 6, 'half 2': 6}
    """
    common = Options.of(options)
    loss = choose_metric(metric)
    steps = Score.for_metric(loss, method, steps).ig_steps
    task = common.task(data)
    notes = []
    try:
        probe = prepare(model, task, loss, common, by or "first-letter")
        subtasks = dict(Counter(pair.subtask for pair in probe.pairs))
    except InputError as error:
        probe = prepare(model, task, loss, common)
        subtasks = {}
        notes.append(warn(f"stability would stop: {error}"))
    pairs = probe.pairs
    if common.stated_graph(model):
        source, device = common.source(model), common.runtime.device
        shape = load_shape(source, probe.encoder.tokenizer, common.dtype, common.family, common.graph, device)
    else:  # tracing takes the weights
        shape = common.model(model, probe.encoder.tokenizer)
    if subtasks and (problem := stability_shortage(pairs, shape.graph.size, shape.exact_dtype.itemsize)):
        notes.append(warn(f"stability would stop: {problem}"))
    lengths = [len(pair.prompt) for pair in pairs]
    return Preview(
        data=task.name,
        rows=len(pairs),
        columns=list(dict.fromkeys(name for row in task.examples for name in row.columns)),
        tokens={
            "shortest": min(lengths),
            "median": sorted(lengths)[len(lengths) // 2],
            "longest": max(lengths),
            "shared": sum(map(shared_prefix, pairs)) / sum(lengths),
        },
        subtasks=subtasks,
        examples=[_example(probe, pair) for pair in sorted(pairs, key=lambda pair: pair.row)[:SHOWN]],
        cost=_cost(shape, pairs, loss, steps, common.runtime),
        notes=list(dict.fromkeys([*probe.notes, *notes])),
    )


def _cost(shape: HookedModel, pairs: Sequence[Pair], loss: Metric, steps: int, runtime: Runtime) -> dict[str, float]:
    named = None if runtime.device == "spread" else runtime.device
    device = choose_device(named)
    cost = cost_of(shape, pairs, loss, steps, device, runtime)
    table_bytes = stability_bytes(pairs, shape.graph.size, shape.exact_dtype.itemsize)
    if device.type == "cpu":
        cost = replace(cost, work_bytes=cost.work_bytes + table_bytes)
    return {
        "edges": shape.graph.size,
        **asdict(cost),
        "table_bytes": table_bytes,
        "seconds": cost.operations / operations_per_second(device, shape.dtype),
        "free_bytes": free_bytes(device),
    }


def _example(probe: Probe, pair: Pair) -> dict[str, Any]:
    pieces = probe.encoder.pieces
    shared = shared_prefix(pair)
    return {
        "where": pair.where,
        "subtask": pair.subtask,
        "shared": pieces(pair.prompt)[:shared],
        "prompt": pieces(pair.prompt)[shared:],
        "counterfactual": pieces(pair.other)[shared:],
        "answers": [pieces(answer) for answer in pair.answers],
        "wrong": [pieces(answer) for answer in pair.wrong],
    }


def _example_lines(example: Mapping[str, Any]) -> list[str]:
    shown = {}
    if example["shared"]:
        shown["shared"] = _joined(example["shared"])
    shown["prompt"], shown["counterfactual"] = _lined_up(example["prompt"], example["counterfactual"])
    for name in ("answers", "wrong"):
        answers = example[name]
        if answers:
            shown[name] = "  or  ".join(map(_joined, answers[:MOST_ANSWERS]))
        if len(answers) > MOST_ANSWERS:
            shown[name] += "  or ..."
    return [example["where"], *(f"  {name:<15}{text}" for name, text in shown.items())]


def _cost_line(cost: Mapping[str, float]) -> str:
    weights, work, free = (cost[f"{name}_bytes"] / 1e9 for name in ("weight", "work", "free"))
    seconds = max(cost["seconds"], 2)
    time = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
    return (
        f"Scoring {cost['edges']:,} edges here should take about {time} once the model is loaded, with "
        f"{weights:.2f} GB of weights and {work:.2f} GB beside them. {free:.1f} GB is free."
    )


def _joined(pieces: list[str]) -> str:
    cut = "..." if len(pieces) > WIDEST else ""
    return f"{cut}|{'|'.join(pieces[-WIDEST:])}|"


def _lined_up(prompt: list[str], counterfactual: list[str]) -> tuple[str, str]:
    """Return two lines on which tokens that are equally far from the end stand one above the other."""
    upper: list[str] = []
    lower: list[str] = []
    for pieces in zip_longest(reversed(prompt), reversed(counterfactual), fillvalue=""):
        own, other = map(on_one_line, pieces)
        upper.append(own.ljust(len(other)))
        lower.append(other.ljust(len(own)))
    return _joined(upper[::-1]), _joined(lower[::-1])
