"""Why is sentiment's stability low when it has just been learned, and high once it is forgotten?

python benchmarks/sentiment.py DATA SEED ...

DistilGPT-2 learns sentiment and then topics, as in `forget real`. After each, sentiment's rows are scored one by one.
"""

import sys
import tempfile
from dataclasses import replace

import numpy as np
from workloads import markdown

import wirework as ww
from wirework.assistant.defence.train_task import CHOICE, NLL
from wirework.data.toml import read_toml
from wirework.engine.attribute import attribute
from wirework.papers.config import find_preset
from wirework.papers.forgetting import sequence
from wirework.papers.forgetting.tables import cell
from wirework.similarity.kernels import agreement, choose_kernel

SPLITS = 20


def between_halves(scores, chunks):
    """Stability, as a mean over random halves. Rows that lend each other counterfactuals stay together."""
    random, kernel = np.random.default_rng(0), choose_kernel("spearman")
    halves = (np.isin(chunks, random.permutation(np.unique(chunks))[::2]) for _ in range(SPLITS))
    return np.mean([agreement(np.stack([scores[one].sum(0), scores[~one].sum(0)]), kernel)[0, 1] for one in halves])


def readings(model, pairs, steps):
    answers = sorted({pair.answers[0] for pair in pairs})
    numbered = [
        replace(pair, row=row, wrong=tuple(one for one in answers if one != pair.answers[0]))
        for row, pair in enumerate(pairs)
    ]
    chunks = np.array([pair.chunk for pair in pairs])
    is_first = np.array([pair.answers[0] == answers[0] for pair in pairs])
    differs = np.array([pair.other_answer != pair.answers[0] for pair in pairs])
    found = {}
    for metric in (NLL, CHOICE):
        scored = attribute(model, numbered, metric, steps=steps, group=lambda pair: pair.row)
        scores = scored.sums.numpy()
        sizes = np.linalg.norm(scores, axis=1)
        by_answer = np.stack([scores[is_first].sum(0), scores[~is_first].sum(0)])
        found[metric.name] = {
            "loss": scored.losses.mean().item(),
            "accuracy by choice": scored.correct.float().mean().item(),
            "stability": between_halves(scores, chunks),
            "the same, with every row's scores of one size": between_halves(scores / sizes[:, None], chunks),
            "the same, on rows whose counterfactual has the other answer": between_halves(
                scores[differs], chunks[differs]
            ),
            "the same, on the other rows": between_halves(scores[~differs], chunks[~differs]),
            "agreement between the two answers' circuits": agreement(by_answer, choose_kernel("spearman"))[0, 1],
            "rows that count, of 64": sizes.sum() ** 2 / np.square(sizes).sum(),
        }
    return found


def main(data, *seeds):
    config, read_task, found = read_toml(find_preset("real")), sequence.read_task, []
    config["tasks"] = [task for task in config["tasks"] if task["name"] in ("sentiment", "topic")]

    def read_more(model, task, strategy, score, reference):
        if task.name == "sentiment":
            is_learned = len(found) % 3 > 0
            found.append(is_learned and readings(model, task.probe.pairs, score.ig_steps))
        return read_task(model, task, strategy, score, reference)

    sequence.read_task = read_more
    with tempfile.TemporaryDirectory() as out:
        ww.forget({**config, "data": data}, out=out, seeds=list(map(int, seeds)))
    columns = {
        f"{when}, by {metric}": [one[metric] for one in found[milestone::3]]
        for metric in (NLL.name, CHOICE.name)
        for milestone, when in ((1, "Learned"), (2, "Forgotten"))
    }
    rows = [[key, *(cell([one[key] for one in own]) for own in columns.values())] for key in found[1][NLL.name]]
    print(markdown(["", *columns], rows))


if __name__ == "__main__":
    main(*sys.argv[1:])
