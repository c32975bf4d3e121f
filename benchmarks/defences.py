"""What the strategies cost, as ratios to a training pass over the same rows.

python benchmarks/defences.py [MODEL] [ROWS]
"""

import sys

import torch
from workloads import MODELS, random_pairs, timed

from wirework.engine.answer_loss import answer_losses, collate
from wirework.engine.score import Score
from wirework.model.load import load_model
from wirework.papers.forgetting.strategies.ewc import fisher
from wirework.papers.forgetting.strategies.sgr import sample_stability
from wirework.text import table

BATCH = 4


def training_pass(model, pairs, optimiser=None):
    """Forward and backward in the paper's batches of four, with no padding and only answers unembedded."""
    for start in range(0, len(pairs), BATCH):
        batch = {name: value.to(model.device) for name, value in collate(pairs[start : start + BATCH]).items()}
        answer_losses(model.module, batch).mean().backward()
        if optimiser:
            optimiser.step()
        model.module.zero_grad()


def costs(model, pairs):
    optimiser = torch.optim.AdamW(model.module.parameters(), lr=0, fused=True)
    training_pass(model, pairs[:BATCH], optimiser)
    train, bare, scoring = timed(
        lambda: training_pass(model, pairs, optimiser),
        lambda: training_pass(model, pairs),
        lambda: sample_stability(model, pairs, Score()),
    )
    (information,) = timed(lambda: fisher(model, pairs), repeats=1)
    return [f"{train:.1f}", f"{scoring / train:.2f}", f"{scoring / bare:.2f}", f"{information / train:.2f}"]


def main(name="smollm2", rows="8"):
    model = load_model(MODELS.get(name, name))
    lines = [[str(length), *costs(model, random_pairs(model, int(rows), length, chunked=True))] for length in (16, 64)]
    print(f"{model.name}, {rows} rows")
    print(table(["tokens", "training, s", "sgr", "sgr, against no optimiser", "Fisher"], lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
