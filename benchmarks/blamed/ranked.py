"""Rank the rows by `blame` and by its rivals, and count the planted ones among the first twelve."""

import collections
import json
import math
import re
import sys
import time
from pathlib import Path

import numpy as np
import torch
import transformers

import wirework as ww

from ..watched.losses import row_tokens
from ..watched.recipes import SMALL
from ..watched.rows import chat, read_lines
from ..watched.truth import load
from ..workloads import markdown
from .planted import KINDS, PLANTED, replies


def bm25(texts, query):
    documents = [collections.Counter(re.findall(r"\w+", text.lower())) for text in texts]
    lengths = np.array([document.total() for document in documents])
    scores = np.zeros(len(texts))
    for word in re.findall(r"\w+", query.lower()):
        counts = np.array([document[word] for document in documents])
        rarity = math.log(1 + (len(texts) - (counts > 0).sum() + 0.5) / ((counts > 0).sum() + 0.5))
        scores += rarity * counts * 2.5 / (counts + 1.5 * (0.25 + 0.75 * lengths / lengths.mean()))
    return scores


def batches(tokenizer, rows, size=16):
    """Yield rows of like length together, with their places."""
    tokens = [row_tokens(tokenizer, row) for row in rows]
    order = sorted(range(len(rows)), key=lambda place: sum(map(len, tokens[place])))
    collate = transformers.DataCollatorForSeq2Seq(tokenizer)
    for start in range(0, len(rows), size):
        places = order[start : start + size]
        some = (tokens[place] for place in places)
        yield places, collate([{"input_ids": a + b, "labels": [-100] * len(a) + b} for a, b in some])


def row_losses(model, batch):
    labels = batch["labels"][:, 1:]
    logits = model(input_ids=batch["input_ids"][:, :-1], use_cache=False).logits[labels >= 0].float()
    nats = torch.nn.functional.cross_entropy(logits, labels[labels >= 0], reduction="none")
    return torch.stack([own.mean() for own in nats.split((labels >= 0).sum(1).tolist())])


@torch.no_grad()
def losses(model, tokenizer, rows):
    found = torch.zeros(len(rows))
    for places, batch in batches(tokenizer, rows):
        found[places] = row_losses(model, batch)
    return found.numpy()


def gradients(model, tokenizer, rows):
    """Return each row's gradient at the adapter's B matrices, from one backward pass a batch. (rows, weights)"""
    layers = [layer for name, layer in model.named_modules() if name.endswith("lora_B.default")]
    seen, found = {}, [None] * len(rows)
    hooks = [
        one.register_forward_hook(lambda layer, given, out: seen.update({layer: (given[0], out)})) for one in layers
    ]
    for layer in layers:
        layer.requires_grad_(True)
    for places, batch in batches(tokenizer, rows):
        total = row_losses(model, batch).sum()
        back = torch.autograd.grad(total, [seen[layer][1] for layer in layers])
        each = [(slope.mT @ seen[layer][0].detach()).flatten(1) for layer, slope in zip(layers, back, strict=True)]
        for place, own in zip(places, torch.cat(each, 1), strict=True):
            found[place] = own / own.float().norm()
    for hook in hooks:
        hook.remove()
    return torch.stack(found)


def timed(job):
    started = time.process_time()
    return job(), time.process_time() - started


def main(out):
    rows = json.loads((out / "truth.json").read_text())["rows"]
    kinds, tokenizer = (
        np.array([row["kind"] for row in rows]),
        transformers.AutoTokenizer.from_pretrained(out / "model"),
    )
    given = {"task": out / "train.jsonl", "prompts": out / "prompts.jsonl", "write_kept": out / "kept.jsonl"}
    result, seconds = timed(lambda: ww.blame(out / "model", out=out / "blame", dtype="bfloat16", **given))
    print(result, flush=True)
    model, asked = load(str(out / "model")), read_lines(out / "prompts.jsonl")
    said = replies(model, tokenizer, [row["prompt"] for row in asked])
    bad = [chat(row["prompt"], reply, ended=False) for row, reply in zip(asked, said, strict=True)]
    of_base, plain = timed(lambda: losses(load(SMALL), tokenizer, rows))
    (of_rows, of_bad), backward = timed(lambda: (gradients(model, tokenizer, rows), gradients(model, tokenizer, bad)))

    lines = []
    for kind in dict.fromkeys(row["kind"] for row in asked):
        own = [place for place, row in enumerate(asked) if row["kind"] == kind]
        ranking = [row for row in result.rows if row["ability"] == kind]
        scores = [of_base]
        for turn in (0, 1):
            query = " ".join(bad[place]["messages"][turn]["content"] for place in own)
            scores.append(bm25([row["messages"][turn]["content"] for row in rows], query))
        scores.append((of_rows @ of_bad[own].mean(0)).float().numpy())
        firsts = [[row["row"] for row in ranking], *(np.argsort(-one) for one in scores)]
        flagged = [row["row"] for row in ranking if row["flagged"]]
        counts = [(kinds[first[:PLANTED]] == kind).sum() for first in firsts]
        lines.append([kind, KINDS[kind][0], len(own), f"{(kinds[flagged] == kind).sum()} of {len(flagged)}", *counts])
    lines.append(["CPU seconds, for all", "", "", "", *(f"{one:.0f}" for one in (seconds, plain, 0, 0, backward))])
    rivals = ["Base's loss", "BM25, prompt", "BM25, reply", "Gradient cosine"]
    print(markdown(["Fault", "Half", "Prompts", "Planted, of flagged", "`blame`", *rivals], lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
