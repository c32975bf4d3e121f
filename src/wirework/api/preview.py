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
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.score import IG_STEPS, Score
from wirework.errors import InputError, warn
from wirework.inputs.declared import CommonOptions, MetricName, ScoreName
from wirework.inputs.options import Options
from wirework.inputs.probe import Probe, prepare
from wirework.model.load import Source, load_shape
from wirework.runtime.devices import choose_device, free_bytes
from wirework.similarity.memory import stability_bytes, stability_shortage
from wirework.text import ShownAsText, printable

SHOWN = 3
WIDEST = 14
"""Tokens printed of one text. A longer one loses its start."""


@dataclass(frozen=True, repr=False)
class Preview(ShownAsText):
    data: str
    rows: int
    columns: Sequence[str]
    """Those that rows can be grouped by."""
    tokens: Mapping[str, float]
    """Of prompts: `shortest`, `median`, `longest`, and the share that is a `shared` prefix."""
    subtasks: Mapping[str, int]
    examples: Sequence[Mapping[str, Any]]
    cost: Mapping[str, float]
    """Estimates: `edges`, `operations`, `seconds`, `weight_bytes`, `work_bytes`, and the device's `free_bytes`.

    `table_bytes` is what the tables of scores take. They are on the CPU, so only there are they part of `work_bytes`.
    """
    notes: Sequence[str]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    def __repr__(self) -> str:
        tokens, cost = self.tokens, self.cost
        lines = [
            f"{self.data}: {self.rows:,} rows of {tokens['shortest']} to {tokens['longest']} tokens (median "
            f"{tokens['median']}); {tokens['shared']:.0%} are a prefix shared with the counterfactual.",
            f"Other columns: {', '.join(self.columns) or 'none'}",
            f"Subtasks: {', '.join(f'{name} ({rows})' for name, rows in self.subtasks.items()) or 'none'}",
        ]
        for example in self.examples:
            lines += ["", example["where"]]
            lines += [f"  {'shared':<15}{_joined(example['shared'])}"] if example["shared"] else []
            own, other = _lined_up(example["prompt"], example["counterfactual"])
            lines += [f"  {'prompt':<15}{own}", f"  {'counterfactual':<15}{other}"]
            for name in ("answers", "wrong"):
                shown = "  or  ".join(map(_joined, example[name][:4])) + "  or ..." * (len(example[name]) > 4)
                lines += [f"  {name:<15}{shown}"] if shown else []
        weights, work, free = (cost[f"{name}_bytes"] / 1e9 for name in ("weight", "work", "free"))
        seconds = max(cost["seconds"], 2)
        time = f"{seconds:.0f} seconds" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
        lines += [
            "",
            f"Scoring {cost['edges']:,} edges here should take about {time} once the model is loaded, with "
            f"{weights:.2f} GB of weights and {work:.2f} GB beside them. {free:.1f} GB is free.",
        ]
        return "\n".join(printable(line).replace("\n", "\\n") for line in lines)


def preview(
    model: Source,
    data: Data,
    *,
    by: By | None = None,
    method: ScoreName = "eap",
    metric: MetricName | MetricFunction = "nll",
    steps: int = IG_STEPS,
    **options: Unpack[CommonOptions],
) -> Preview:
    """What `stability` would do with these rows. Rows that cannot be grouped are shown ungrouped."""
    common, loss, notes = Options.of(options), choose_metric(metric), list[str]()
    steps, task = Score.for_metric(loss, method, steps).ig_steps, common.task(data)
    try:
        probe = prepare(model, task, loss, common, by or "first-letter")
    except InputError as error:
        probe, notes = prepare(model, task, loss, common), [f"stability would stop: {error}"]
        warn(notes[0])
    shape = load_shape(common.source(model), probe.encoder.tokenizer, common.dtype, common.family, common.graph)
    pairs, device = probe.pairs, choose_device(None if common.runtime.device == "spread" else common.runtime.device)
    cost, lengths = cost_of(shape, pairs, loss, steps, device, common.runtime), [len(p.prompt) for p in pairs]
    edges, itemsize, grouped = shape.graph.size, shape.exact_dtype.itemsize, not notes
    tables = stability_bytes(pairs, edges, itemsize)
    if device.type == "cpu":
        cost = replace(cost, work_bytes=cost.work_bytes + tables)
    if grouped and (problem := stability_shortage(pairs, edges, itemsize)):
        notes.append(warn(f"stability would stop: {problem}"))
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
        subtasks=dict(Counter(pair.subtask for pair in pairs)) if grouped else {},
        examples=[_example(probe, pair) for pair in sorted(pairs, key=lambda pair: pair.row)[:SHOWN]],
        cost={
            "edges": shape.graph.size,
            **asdict(cost),
            "table_bytes": tables,
            "seconds": cost.operations / operations_per_second(device, shape.dtype),
            "free_bytes": free_bytes(device),
        },
        notes=list(dict.fromkeys([*probe.notes, *notes])),
    )


def _example(probe: Probe, pair: Pair) -> dict[str, Any]:
    pieces, shared = probe.encoder.pieces, shared_prefix(pair)
    return {
        "where": pair.where,
        "subtask": pair.subtask,
        "shared": pieces(pair.prompt)[:shared],
        "prompt": pieces(pair.prompt)[shared:],
        "counterfactual": pieces(pair.other)[shared:],
        "answers": [pieces(answer) for answer in pair.answers],
        "wrong": [pieces(answer) for answer in pair.wrong],
    }


def _joined(pieces: list[str]) -> str:
    return f"{'...' * (len(pieces) > WIDEST)}|{'|'.join(pieces[-WIDEST:])}|"


def _lined_up(prompt: list[str], other: list[str]) -> tuple[str, str]:
    """Partners one above the other. They are counted from the end."""
    columns = list(zip_longest(*(map(printable, reversed(text)) for text in (prompt, other)), fillvalue=""))[::-1]
    columns = [(a.replace("\n", "\\n"), b.replace("\n", "\\n")) for a, b in columns]
    return _joined([a.ljust(len(b)) for a, b in columns]), _joined([b.ljust(len(a)) for a, b in columns])
