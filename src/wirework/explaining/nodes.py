"""Explain a circuit's main nodes on some rows."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from wirework.circuit.circuit import Circuit
from wirework.data.tokens import Pair, Tokens
from wirework.engine.attribute import attribute
from wirework.engine.metrics import Metric
from wirework.engine.patterns import attention_patterns
from wirework.engine.sublayers.protocol import tiles
from wirework.errors import warn
from wirework.explaining.direct import Direct, direct_effects
from wirework.explaining.failures import failures_of
from wirework.explaining.labels import TOP, by_attention, by_copying
from wirework.explaining.result import BIASES, Explanation
from wirework.inputs.probe import Probe
from wirework.model.anatomy import HookedModel
from wirework.runtime.runtime import Runtime

DRAWN, STEPS = 3, 4
"""The rows that are drawn token by token, and the steps of the EAP-IG that says where a node matters in them."""
AT_ONCE = 256
"""The most tokens whose attention is read in one pass."""


def main_nodes(circuit: Circuit, count: int) -> list[int]:
    """Return the heads and MLPs whose kept edges out have the most score, by magnitude."""
    sent = replace(circuit, scores=np.abs(circuit.scores)).nodes()
    return [circuit.graph.nodes.index(name) for name in sent if name != "input"][:count]


def explain(
    model: HookedModel, probe: Probe, circuit: Circuit, nodes: Sequence[int], metric: Metric, runtime: Runtime
) -> Explanation:
    graph, notes = model.graph, list[str]()
    pairs = [past_space(pair, model.tokenizer) for pair in metric.fit(probe.pairs)]
    heads = [node for node in nodes if graph.having("head")[node]]
    labels = by_attention(model, probe.encoder.start, probe.settings["seed"])
    drawn = _rows_to_draw(pairs)
    patterns, from_ends = _attention(model, pairs, drawn, heads, runtime)
    if len(from_ends) < len(heads):
        notes.append(warn("This model's attention does not show its pattern, so its heads get no labels."))
    direct = direct_effects(model, pairs, runtime.quiet())
    if direct is None:
        notes.append(warn("This model's logits are not read through a plain norm, so they cannot be split by node."))

    effects = [_effects_by_token(model, circuit, pairs[row], metric) for row in drawn]
    sent, entries = circuit.nodes(), []
    for node, written in zip(nodes, _writings(model, direct, nodes, pairs, drawn), strict=True):
        own = list(labels.get(node, ()))
        if direct and node in from_ends:
            own += by_copying(pairs, from_ends[node], direct.logits(node), max(len(probe.encoder.start), 1))
            labels[node] = own
        rows = [_in_row(one[node], patterns[row].get(node)) for row, one in zip(drawn, effects, strict=True)]
        for row, promoted in zip(rows, written.pop("in_rows"), strict=False):
            row.update(promoted)
        name = graph.nodes[node]
        entries.append({"name": name, "score": sent.get(name, 0.0), "labels": dict(own), **written, "rows": rows})

    named: dict[str, list[str]] = {}
    for node in sorted(labels):
        for label in labels[node]:
            named.setdefault(label.name, []).append(graph.nodes[node])
    parts = direct.parts([pair.answers[0][0] for pair in pairs]).mean(0).tolist() if direct else []
    right, failures = failures_of(model, circuit, pairs, runtime)
    decode = model.tokenizer.decode
    return Explanation(
        circuit=circuit,
        nodes=entries,
        labels=named,
        logit_parts=dict(zip([*graph.senders, BIASES], parts, strict=False)),
        examples=[
            {
                "where": pair.where,
                "tokens": [decode([token]) for token in pair.prompt],
                "answer": decode(pair.answers[0]),
            }
            for pair in (pairs[row] for row in drawn)
        ],
        rows=len(pairs),
        model_right=right,
        failures=failures,
        made=probe.made(model, notes),
    )


def past_space(pair: Pair, tokenizer: Any) -> Pair:
    """Move a bare space that all its answers begin with into the prompt, since the choice comes after that."""
    space = pair.answers[0][:1]
    every = [*pair.answers, *pair.wrong, *filter(None, [pair.other_answer])]
    if tokenizer.decode(space).strip() or pair.unscored or any(one[:1] != space or len(one) == 1 for one in every):
        return pair
    return replace(
        pair,
        prompt=pair.prompt + space,
        other=pair.other + space,
        answers=tuple(one[1:] for one in pair.answers),
        wrong=tuple(one[1:] for one in pair.wrong),
        other_answer=pair.other_answer and pair.other_answer[1:],
    )


def _rows_to_draw(pairs: Sequence[Pair]) -> list[int]:
    """Return the first rows that have different answers, and others only if there are too few of those."""
    first_with: dict[Tokens, int] = {}
    for row, pair in enumerate(pairs):
        first_with.setdefault(pair.answers[0], row)
    return list(dict.fromkeys([*first_with.values(), *range(len(pairs))]))[:DRAWN]


def _attention(
    model: HookedModel, pairs: Sequence[Pair], drawn: Sequence[int], heads: Sequence[int], runtime: Runtime
) -> tuple[dict[int, dict[int, Tensor]], dict[int, list[Tensor]]]:
    """Return each drawn row's whole patterns by head, and each head's attention from the end of every prompt."""
    patterns, from_ends, done = {row: dict[int, Tensor]() for row in drawn}, dict[int, list[Tensor]](), 0
    for length in {len(pair.prompt) for pair in pairs} if heads else ():
        alike = [row for row, pair in enumerate(pairs) if len(pair.prompt) == length]
        for part in tiles(len(alike), max(AT_ONCE // length, 1)):
            rows = alike[part]
            found = attention_patterns(model, torch.tensor([pairs[row].prompt for row in rows]), heads)
            for (node, own), (place, row) in product(found.items(), enumerate(rows)):
                from_ends.setdefault(node, [torch.zeros(0)] * len(pairs))[row] = own[place, -1].clone()
                if row in patterns:
                    patterns[row][node] = own[place]
            runtime.progress("Reading attention", done := done + len(rows), len(pairs))
    return patterns, from_ends


def _effects_by_token(model: HookedModel, circuit: Circuit, pair: Pair, metric: Metric) -> Tensor:
    """Return each node's score at each token of one prompt, over its kept edges out, or all if it has none. (S, T)"""
    graph = model.graph
    scores = attribute(model, [pair], metric, steps=STEPS, group=None).sums.flip(0)
    senders = torch.from_numpy(graph.edge_senders)
    counted = torch.from_numpy(circuit.kept | ~np.isin(graph.edge_senders, graph.edge_senders[circuit.kept]))
    return scores.new_zeros(len(graph.senders), len(scores)).index_add_(0, senders, (scores * counted).T)


def _in_row(effects: Tensor, pattern: Tensor | None) -> dict[str, Any]:
    """Describe a node in one row: where it matters, and its attention from the token where it matters most."""
    token = int(effects.abs().argmax()) if effects.any() else len(effects) - 1
    attention = None if pattern is None else pattern[token].tolist()
    return {"effects": effects.tolist(), "token": token, "attention": attention, "promotes": [], "promotes_by": 0.0}


def _writings(
    model: HookedModel, direct: Direct | None, nodes: Sequence[int], pairs: Sequence[Pair], drawn: list[int]
) -> list[dict[str, Any]]:
    """Return what each node adds to the answer's logit and to its lead over a wrong one, and what it promotes."""
    if direct is None:
        return [{"logit": None, "logit_error": None, "lead": None, "promotes": [], "in_rows": []} for _ in nodes]
    parts = direct.parts([pair.answers[0][0] for pair in pairs])
    are_rivals = all(pair.wrong and pair.wrong[0][0] != pair.answers[0][0] for pair in pairs)
    leads = parts - direct.parts([pair.wrong[0][0] for pair in pairs]) if are_rivals else None
    found = []
    for node in nodes:
        normed = direct.normed[:, node]
        logits = torch.cat([normed.mean(0, keepdim=True), normed[drawn]]) @ direct.weight[:, : len(model.tokenizer)]
        usual, *in_rows = ([model.tokenizer.decode([one]) for one in top] for top in logits.topk(TOP).indices.tolist())
        found.append(
            {
                "logit": float(parts[:, node].mean()),
                "logit_error": float(stats.sem(parts[:, node].numpy())) if len(pairs) > 1 else None,
                "lead": None if leads is None else float(leads[:, node].mean()),
                "promotes": usual,
                "in_rows": [
                    {"promotes": tokens, "promotes_by": most}
                    for tokens, most in zip(in_rows, logits[1:].amax(1).tolist(), strict=True)
                ],
            }
        )
    return found
