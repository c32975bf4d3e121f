"""What a milestone costs beside `attribute`, what two steps cost beside none, and how often alarms fire falsely.

python benchmarks/monitor.py cost [MODEL]
python benchmarks/monitor.py steps [MODEL]
python benchmarks/monitor.py alarms
"""

import random
import sys
import tempfile
import time
import warnings
from dataclasses import replace
from functools import partial
from itertools import count
from pathlib import Path

import numpy as np
from scipy import stats
from workloads import MODELS, markdown, timed

from wirework.assistant.monitor.events import Rules, events_at
from wirework.assistant.monitor.milestones import Milestone
from wirework.assistant.monitor.recorder import Recorder
from wirework.engine.attribute import attribute
from wirework.engine.metrics import METRICS
from wirework.engine.score import EAP, Score
from wirework.inputs.options import Options
from wirework.model.load import load_model
from wirework.runtime.run_folder import RunFolder
from wirework.similarity.measure import Recipe, score_blocks, summarise
from wirework.text import table
from wirework.tracking.correlation import correlate
from wirework.tracking.measurement import Measurement
from wirework.tracking.probes import make_probe
from wirework.tracking.readings import CircuitReading

RUNS, MILESTONES, NOISE = 500, 50, 0.05
WORDS = ["the", "a", "cat", "dog", "ran", "saw", "over", "under", "big", "small", "house", "tree", "river", "and"]


def cost(name="gpt2"):
    model, nll, steps = load_model(MODELS.get(name, name)), METRICS["nll"], count()
    probe = make_probe(model.module, "ioi", nll, Options(tokenizer=model.tokenizer))
    score = Score()
    recipe = Recipe(nll, probe.settings["by"], score)
    scored = score_blocks(model, probe, recipe)
    with (
        tempfile.TemporaryDirectory() as folder,
        Recorder({"ioi": probe}, [CircuitReading(score)], RunFolder(Path(folder), "monitor")) as recorder,
    ):
        jobs = {
            "attribute": lambda: attribute(model, probe.pairs, nll, steps=score.ig_steps),
            "the monitor's scoring": lambda: score_blocks(model, probe, recipe),
            "its error bars": lambda: summarise(model, probe, recipe, scored, []),
            "a whole milestone, stored": lambda: recorder.measure(model, next(steps)),
        }
        times = timed(*jobs.values(), repeats=5)
    rows = [[job, f"{seconds:.2f}", f"{seconds / times[0]:.2f}"] for job, seconds in zip(jobs, times, strict=True)]
    print(table([f"{name}, {len(probe.pairs)} rows of ioi", "seconds", "ratio"], rows))


def sentences(rows, prompt_words, answer_words):
    """Rows of random words that name no counterfactual, and so borrow one. Each length is drawn from a range."""
    draw = random.Random(0)

    def text(lengths):
        return " ".join(draw.choices(WORDS, k=draw.randint(*lengths)))

    return [{"prompt": text(prompt_words), "answer": text(answer_words), "part": row % 4} for row in range(rows)]


def two_steps(name="gpt2"):
    """A reading, error bars included, by two-step EAP-IG as a ratio to one by plain EAP. Times are the CPU's."""
    model, nll, lines = load_model(MODELS.get(name, name), device="cpu"), METRICS["nll"], []
    options = Options(tokenizer=model.tokenizer, limit=32)
    probes = {
        "`ioi`": ("ioi", "split-half"),
        "prompts of 12 words": (sentences(32, (12, 12), (1, 1)), "part"),
        "prompts of 8 to 18 words": (sentences(32, (8, 18), (1, 1)), "part"),
        "prompts and answers of 4 to 10 words": (sentences(32, (4, 10), (4, 10)), "part"),
    }

    def read(probe, score):
        recipe = Recipe(nll, probe.settings["by"], score)
        summarise(model, probe, recipe, score_blocks(model, probe, recipe), [])

    for label, (data, by) in probes.items():
        probe = make_probe(model.module, data, nll, options, by)
        plain, integrated = timed(partial(read, probe, EAP), partial(read, probe, Score()), clock=time.process_time)
        lines.append([label, f"{plain:.2f}", f"{integrated:.2f}", f"{integrated / plain:.2f}"])
    print(markdown(["32 rows of", "EAP, CPU seconds", "EAP-IG", "Ratio"], lines))


def noise(random, rho):
    values = random.normal(size=2 * MILESTONES)
    for step in range(1, len(values)):
        values[step] += rho * values[step - 1]
    return values[MILESTONES:] * NOISE * (1 - rho**2) ** 0.5


def fires(values, error):
    milestones = []
    for step, value in enumerate(values):
        flat = Measurement(stability=value, standard_error=error, losses=(0,), right=(True,), likelihood_accuracy=1)
        milestones.append(Milestone(step, {"flat": flat}))
        milestones[-1] = replace(milestones[-1], events=events_at(milestones, Rules()))
    return any(milestone.events for milestone in milestones)


def alarms():
    random, rows = np.random.default_rng(0), []
    for rho in (0, 0.5, 0.9):
        pairs = [(noise(random, rho), noise(random, rho)) for _ in range(RUNS)]
        rates = [np.mean([fires(x, error) for x, _ in pairs]) for error in (NOISE, 0)]
        rates += [np.mean([correlate(range(MILESTONES), x, y).p_value <= 0.05 for x, y in pairs])]
        rates += [np.mean([stats.pearsonr(x, y).pvalue <= 0.05 for x, y in pairs])]
        rows.append([str(rho), *(f"{rate:.1%}" for rate in rates)])
    print(table(["autocorrelation", "stability alarm", "with no standard error", "our r", "plain r"], rows))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"cost": cost, "steps": two_steps, "alarms": alarms}[sys.argv[1]](*sys.argv[2:])
