"""`refine` on held-out rows, beside EAP-IG on the first seed.

python benchmarks/refine.py [CASE ...] [--seeds 4 5 6]

Settings were chosen on seeds 0 to 3. In `swapped`, the counterfactual of `ioi` has the other name as its subject, as
in MIB. `published` is the same task on the rows of Hanna et al. (2024), with other names and templates.
"""

import argparse
import csv
import random
import sys
import time
from dataclasses import replace

import numpy as np
import torch
from workloads import MODELS, REFERENCE, markdown

import wirework as ww
from wirework.circuit.circuit import first_of, strongest_first
from wirework.data.load import load_task
from wirework.discovery.evaluate import SHARES
from wirework.engine.metrics import METRICS, kl
from wirework.engine.patch import patch
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare
from wirework.model.load import load_model

ROWS, HELD_OUT, SIZES = 128, 128, (162, 650)
CASES = {  # the model, the task, the metric that refines, and the one that judges
    "swapped": ("gpt2", "swapped", "kl", "logit-diff"),
    "swapped-logit-diff": ("gpt2", "swapped", "logit-diff", "logit-diff"),
    "published": ("gpt2", "published", "kl", "logit-diff"),
    "published-logit-diff": ("gpt2", "published", "logit-diff", "logit-diff"),
    "greater-than": ("gpt2", "greater-than", "kl", "prob-diff"),
    "smollm2": ("smollm2", "swapped", "kl", "logit-diff"),
}


def published(count, seed):
    """The names are the words in which the two prompts differ."""
    with (REFERENCE.parents[1] / "data" / "ioi" / "ioi_llama.csv").open(newline="") as file:
        texts = sorted({(row["clean"], row["corrupted_hard"]) for row in csv.DictReader(file)})
    rows = []
    for clean, swapped in random.Random(seed).sample(texts, min(count, len(texts))):
        ((wrong, answer),) = {both for both in zip(clean.split(), swapped.split(), strict=True) if both[0] != both[1]}
        rows.append({"prompt": clean, "counterfactual": swapped, "answer": answer, "wrong": wrong})
    return load_task(rows)


def rows_of(task, count, seed):
    if task == "published":
        return published(count, seed)
    if task != "swapped":
        return load_task(task, limit=count, seed=seed)
    found = load_task("ioi", limit=count, seed=seed)
    rows = [
        replace(row, counterfactual=row.answers[0].join(row.prompt.rsplit(row.wrong[0], 1))) for row in found.examples
    ]
    return replace(found, examples=tuple(rows))


def judged(model, circuit, rows, metric, rank):
    """KL at each of SIZES, faithfulness at the last, and MIB's areas. Edges are trimmed as `evaluate` trims them."""
    graph, order = model.graph, strongest_first(circuit.scores, rank)
    sizes = [*SIZES, *(int(share * graph.size) for share in SHARES), 0]
    masks = [torch.from_numpy(graph.trim(first_of(order, size, graph.size))) for size in sizes]
    pairs = prepare(model.module, rows, metric, Options(tokenizer=model.tokenizer), quiet=True).pairs
    losses, divergences = patch(model, pairs, masks, lambda out: torch.stack([metric.loss(out), kl(out)], 1)).mean(1).T
    curve = ((losses - losses[-1]) / (losses[-2] - losses[-1])).numpy()
    areas = [np.trapezoid(values, SHARES) for values in (np.abs(1 - curve[2:-1]), curve[2:-1])]
    return [*divergences[:2].tolist(), curve[1], *areas]


def measured(case, method, seed):
    name, task, objective, judge = CASES[case]
    model, rows = load_model(MODELS[name]), rows_of(task, ROWS, seed)
    seen = {row.prompt for row in rows.examples}
    fresh = rows_of(task, 4 * HELD_OUT, seed + 100)
    fresh = replace(fresh, examples=tuple(row for row in fresh.examples if row.prompt not in seen)[:HELD_OUT])
    start, metric = time.process_time(), objective if method == "refine" else judge
    circuit = ww.find(model.module, rows, method=method, metric=metric, held_out=0, seed=seed, progress=False)
    seconds = time.process_time() - start
    return [*judged(model, circuit, fresh, METRICS[judge], "magnitude" if objective == "kl" else "signed"), seconds]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=list(CASES))
    parser.add_argument("--seeds", nargs="+", type=int, default=[4, 5, 6])
    parser.add_argument("--methods", nargs="+", default=["eap-ig", "refine"])
    asked, lines = parser.parse_args(), []
    for case in asked.cases:
        for method in asked.methods:
            figures = []
            for seed in asked.seeds if method == "refine" else asked.seeds[:1]:
                figures.append(measured(case, method, seed))
                print(case, method, seed, *np.round(figures[-1], 4), file=sys.stderr, flush=True)
            columns = zip(np.transpose(figures), (3, 3, 2, 3, 2, 0), strict=True)
            lines.append([case, f"`{method}`", *(", ".join(f"{x:.{digits}f}" for x in own) for own, digits in columns)])
    print(
        markdown(
            ["Case", "Method", "KL, 162 edges", "KL, 650", "Faithfulness, 650", "CMD", "CPR", "CPU seconds"], lines
        )
    )


if __name__ == "__main__":
    main()
