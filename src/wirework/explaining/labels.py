"""Names for heads, each given only where a test passes."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import stats
from torch import Tensor

from wirework.data.tokens import Pair, Tokens
from wirework.engine.patterns import attention_patterns
from wirework.model.anatomy import HookedModel
from wirework.model.configs import context_of

TEXTS, PERIODS = 4, (13, 20)
"""Random texts, each said twice, and their lengths. With two lengths, a head that looks a fixed way back fails."""
LEAST_ATTENTION = 0.3
"""The share of its attention that a head must give to one place, at the low end of a 95% interval."""
TOP, LEAST_ROWS, LEAST_SOURCE = 5, 0.5, 0.1
"""A head copies if, in half of the rows, it gives a token this much attention and that token is among its top five."""


class Label(NamedTuple):
    name: str
    evidence: str


def by_attention(model: HookedModel, start: Tokens, seed: int) -> dict[int, list[Label]]:
    """Test every head on repeated random tokens (Olsson et al. 2022; Wang et al. 2022). -> labels by node"""
    heads = np.flatnonzero(model.graph.having("head")).tolist()
    draw, shares = np.random.default_rng(seed), dict[tuple[int, str, str], list[Tensor]]()
    common = np.setdiff1d(np.arange(min(len(model.tokenizer), 20_000)), model.tokenizer.all_special_ids)
    for period in PERIODS:
        period = min(period, (context_of(model.config) - len(start)) // 2, len(common))
        halves = [draw.choice(common, period, replace=False).tolist() for _ in range(TEXTS)]
        tokens = torch.tensor([[*start, *half, *half] for half in halves])
        again = torch.arange(len(start) + period + 1, tokens.shape[1])
        places = {
            ("previous token", "the token before"): again - 1,
            ("duplicate token", "the earlier copy of its token"): again - period,
            ("induction", "the token after the earlier copy of its own"): again - period + 1,
        }
        for node, pattern in attention_patterns(model, tokens, heads).items():
            for (name, place), sources in places.items():
                shares.setdefault((node, name, place), []).append(pattern[:, again, sources].mean(1))
    labels: dict[int, list[Label]] = {}
    for (node, name, place), by_period in shares.items():
        values = torch.cat(by_period).numpy()
        if _low_end(values) >= LEAST_ATTENTION and min(own.mean() for own in by_period) >= LEAST_ATTENTION / 2:
            evidence = f"On repeated random tokens, {values.mean():.0%} of its attention goes to {place}."
            labels.setdefault(node, []).append(Label(name, evidence))
    return labels


def by_copying(pairs: Sequence[Pair], attention: Sequence[Tensor], logits: Tensor, skipped: int) -> list[Label]:
    """Test whether a head promotes, or suppresses, the token that it attends to most from a prompt's end.

    `attention` has a line for each pair, and `logits` is what the head adds (P, V). The first `skipped` tokens are
    where idle heads look.
    """
    sources, weights = [], []
    for pair, line in zip(pairs, attention, strict=True):
        by_token: dict[int, float] = {}
        for token, share in zip(pair.prompt[skipped:], line[skipped:].tolist(), strict=True):
            by_token[token] = by_token.get(token, 0) + share
        source, weight = max(by_token.items(), key=lambda item: item[1], default=(0, 0.0))
        sources.append(source)
        weights.append(weight)
    own = logits.gather(1, torch.tensor(sources)[:, None])
    is_answer = torch.tensor([any(s == answer[0] for answer in p.answers) for s, p in zip(sources, pairs, strict=True)])
    labels = []
    ways: Mapping[str, tuple[Tensor, str]] = {
        "copying": (logits > own, "promotes"),
        "copy suppression": (logits < own, "suppresses"),
    }
    for name, (beyond, verb) in ways.items():
        hits = (beyond.sum(1) < TOP) & (torch.tensor(weights) >= LEAST_SOURCE)
        if stats.binomtest(int(hits.sum()), len(hits)).proportion_ci().low >= LEAST_ROWS:
            evidence = (
                f"In {hits.float().mean():.0%} of rows, the token that it attends to most is among the {TOP} that it "
                f"{verb} most. That token is the answer in {is_answer[hits].float().mean():.0%} of those."
            )
            labels.append(Label(name, evidence))
    return labels


def _low_end(values: np.ndarray) -> float:
    return float(values.mean() - stats.t.ppf(0.975, len(values) - 1) * stats.sem(values))
