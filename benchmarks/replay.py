"""Can what wirework measures guide replay better than chance? Candidates against `uniform-interleaved`, on `quick`.

python benchmarks/replay.py FIRST_SEED LAST_SEED [CANDIDATE ...]

All keep as many rows and replay as many batches. What they spend on measuring is not charged to them.
"""

import sys
import tempfile
from functools import partial

import numpy as np
import torch
from workloads import markdown

import wirework as ww
from wirework.assistant.defence.train_task import NLL
from wirework.assistant.defence.uniform import Uniform
from wirework.engine.attribute import attribute
from wirework.papers.forgetting.scores import spread
from wirework.papers.forgetting.strategies import STRATEGIES
from wirework.papers.forgetting.strategies.sgr import sample_stability
from wirework.papers.forgetting.tables import cell
from wirework.similarity.kernels import retention

BASELINE, EVERY, WATCHED = "uniform-interleaved", 10, 32


class LeastStable(Uniform):
    """Keeps the rows that `sgr` would keep last."""

    def choose(self, model, task):
        return torch.from_numpy(np.argsort(sample_stability(model, task, self.settings.score)))


class Guided(Uniform):
    """Every few steps, shares replay between the tasks by `harm`, read on the chunks of a task's last chosen rows."""

    def read(self, model, number):
        pairs = self.tasks[number].pairs
        chunks = {pairs[place].chunk for place in self.state[f"rows/{number}"][-WATCHED // 4 :]}
        watched = [pair for pair in pairs if pair.chunk in chunks]
        return attribute(model, watched, NLL, steps=self.settings.score.ig_steps)

    def remember(self, model, task):
        super().remember(model, task)
        number = len(self.tasks) - 1
        self.state[f"scores/{number}"] = self.read(model, number).sums[0]

    def add_gradient(self, model, step, steps, scale=1):
        if step % EVERY == 0:
            harms = [self.harm(self.read(model, number), number) for number in range(len(self.tasks))]
            self.state["shares"] = torch.tensor(harms) + 0.01
        super().add_gradient(model, step, steps, scale)

    def batch(self, buffer, number):
        odds = self.state["shares"][buffer[:, 0]].double().numpy()
        random = np.random.default_rng([self.seed, len(self.tasks), number])
        drawn = random.choice(len(buffer), self.settings.replay_batch, replace=False, p=odds / odds.sum())
        return [self.tasks[task].taught(self.tasks[task].pairs[place]) for task, place in buffer[drawn].tolist()]


class ByRetention(Guided):
    def harm(self, now, number):
        return 1 - retention(self.state[f"scores/{number}"].numpy(), now.sums[0].numpy())


class ByLoss(Guided):
    def harm(self, now, number):
        return now.losses.mean().item()


CANDIDATES = {"by-retention": ByRetention, "by-loss": ByLoss, "least-stable": LeastStable}


def main(first, last, *names):
    STRATEGIES.update({name: partial(kind, rehearses=False) for name, kind in CANDIDATES.items()})
    names, seeds, runs = names or CANDIDATES, range(int(first), int(last) + 1), []
    for seed in seeds:
        with tempfile.TemporaryDirectory() as out:
            changes = {"measure.every": 0}
            result = ww.forget(
                "quick", out=out, strategies=[BASELINE, *names], seeds=[seed], changes=changes, method="eap"
            )
            runs.append({name: own["average_accuracy"]["mean"] for name, own in result.to_json()["scores"].items()})
        print(seed, runs[-1], file=sys.stderr)
    lines = [[BASELINE, cell([run[BASELINE] for run in runs]), ""]]
    for name in names:
        gain = spread([run[name] - run[BASELINE] for run in runs])
        interval = " ({:+.3f} to {:+.3f})".format(*gain["interval"]) if gain["interval"] else ""
        lines.append([name, cell([run[name] for run in runs]), f"{gain['mean']:+.3f}{interval}"])
    print(markdown(["Strategy", "Average accuracy", "Gain, with its 95% interval"], lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
