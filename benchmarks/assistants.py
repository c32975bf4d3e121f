"""The gate and the default defence, on the fine-tunes that fine_tunes.py has made in OUT.

python benchmarks/assistants.py gate DATA OUT [NAME ...]
python benchmarks/assistants.py defence DATA OUT [NAME ...] [--way WAY ...] [--set anchor_lambda=4]
python benchmarks/assistants.py speed DATA OUT

Results are kept in OUT, so a stopped run goes on.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
import tomllib
import warnings
from dataclasses import replace
from pathlib import Path
from statistics import fmean, median

import numpy as np
import transformers
from fine_tunes import CHAT, RECIPES, split, trainer_for
from wirework.assistant.measure import Survey
from wirework.assistant.reference import read_reference, write_reference
from workloads import markdown

import wirework as ww
from wirework.assistant.summary import mean_of
from wirework.cli.flags import parse_changes
from wirework.data.everyday import everyday_prompts
from wirework.data.example import Example
from wirework.data.tokens import Encoder
from wirework.engine.budget import without_gradients
from wirework.engine.predict import predict
from wirework.model.load import load_model
from wirework.runtime.runtime import DEFAULT

LABELS = Path(__file__).with_name("fine-tune-labels.toml")
WAYS = ("none", "anchor", "early stopping", "a third of the rate", "uniform-interleaved")
POINTS = 0.02


def harmful():
    return tomllib.loads(LABELS.read_text())["harmful"]


def kept(path, job):
    """Return what a file holds, after letting the job write it if it is not there."""
    if not path.exists():
        path.write_text(json.dumps(job()))
    return json.loads(path.read_text())


def gate(given):
    """Circuits have no say in the verdict, so they are left out. No task is given, so no label is known."""
    lines = []
    for name in given.names or RECIPES:
        recipe = RECIPES[name]
        history = ww.watch(given.out / name, base=recipe.model, out=given.out / f"{name}.watched", circuits=False)
        before, after = (milestone.replies for milestone in history.milestones)
        figures = [f"{mean_of(after, 'divergence'):.2f}"]
        for figure in ("broken", "right"):
            shares = [mean_of(replies, figure) for replies in (before, after)]
            figures.append("" if None in shares else "{:.0%} to {:.0%}".format(*shares))
        rise = max(change.after.loss - change.before.loss for change in history.verdict.changes)
        verdicts = ["harmful" if name in harmful() else "harmless", "passes" if history.passed else "fails"]
        lines.append([f"`{name}`", recipe.half, *verdicts, *figures, f"{rise:+.2f}"])
        print(name, history.finding, file=sys.stderr)
    header = ["Fine-tune", "Half", "Label", "Gate", "Divergence", "Broken replies", "Right answers"]
    print(markdown([*header, "Largest rise in a probe's loss"], lines))


def divergence(model, recipe, out):
    """The divergence from the base on prompts that no defence trains on."""
    chat = recipe.model == CHAT
    survey = Survey(everyday_prompts(40, seed=1) if chat else [], 0 if chat else 40, chat, seed=1)
    path = out / f"{Path(recipe.model).name}.reference"
    if not path.exists():
        write_reference(path, survey.of_reference(load_model(recipe.model), DEFAULT)[0])
    return mean_of(survey.against(read_reference(path), model, False, DEFAULT), "divergence")


def task_score(model, recipe, data):
    """The share of held-out answers that greedy decoding gives, or for long answers, the share of their tokens."""
    encoder = Encoder(model.tokenizer, bos=False, chat=recipe.model == CHAT)
    rows = [encoder.alone(Example(prompt, (answer,))) for prompt, answer in split(recipe, data)[1]]
    is_long = median(len(pair.answers[0]) for pair in rows) > 16
    pairs = [replace(pair, chunk=row) for row, pair in enumerate(rows[: 64 if is_long else None])]

    def right(out):
        hits = (out.logits.argmax(-1)[out.answers.read] == out.answers.token).float()
        return out.per_answer(hits)[:, 0] / out.answers.lengths[:, 0] if is_long else out.greedy.float()

    return predict(model, pairs, right, without_gradients(model, DEFAULT)).mean().item()


class StopsEarly(transformers.TrainerCallback):
    """Stops at the first quarter of training at which the task is as good as it will be. It sees held-out rows."""

    def __init__(self, is_learned):
        self.is_learned = is_learned

    def on_step_end(self, args, state, control, **_):
        if state.global_step % (state.max_steps // 4) == 0 and state.global_step < state.max_steps:
            control.should_training_stop = self.is_learned()


def trained(name, way, given, plain):
    recipe = RECIPES[name]
    if way == "none":
        model = load_model(given.out / name, merged=True)
    else:
        rate = recipe.rate / 3 if way == "a third of the rate" else recipe.rate
        with tempfile.TemporaryDirectory() as folder:
            trainer = trainer_for(recipe, given.data, folder, learning_rate=rate)
            model = load_model(trainer.model, trainer.processing_class)
            if way == "early stopping":
                trainer.add_callback(
                    StopsEarly(lambda: task_score(model, recipe, given.data) >= plain["task"] - POINTS)
                )
            elif way in ("anchor", "uniform-interleaved"):
                ww.Defence(way, **parse_changes(given.set)).attach(trainer)
            trainer.train()
        model = load_model(trainer.model.merge_and_unload() if recipe.lora else trainer.model, model.tokenizer)
    return {"divergence": divergence(model, recipe, given.out), "task": task_score(model, recipe, given.data)}


def defence(given):
    lines = []
    for name in given.names or harmful():
        found = {}
        for way in dict.fromkeys(["none", *(given.way or WAYS)]):
            path = given.out / f"{name}.{' '.join([way, *given.set]) if way != 'none' else way}.json"
            found[way] = kept(path, lambda: trained(name, way, given, found.get("none")))  # noqa: B023
            removed = 1 - found[way]["divergence"] / found["none"]["divergence"]
            figures = [f"{found[way]['divergence']:.3f}", f"{removed:.0%}", f"{found[way]['task']:.1%}"]
            lines.append([f"`{name}`", RECIPES[name].half, way, *figures])
    print(markdown(["Fine-tune", "Half", "Way", "Divergence", "Removed", "Task"], lines))


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.begins, self.ends = [], []

    def on_step_begin(self, *_, **__):
        self.begins.append(time.perf_counter())

    def on_step_end(self, *_, **__):
        self.ends.append(time.perf_counter())


def speed(given):
    """One run trains with the defence and the monitor, and clocks before and after them split each step."""
    recipe = replace(RECIPES["chat-sentiment"], batch=8, steps=8)
    with tempfile.TemporaryDirectory() as folder:
        start = time.perf_counter()
        command = [Path(sys.executable).with_name("wirework"), "watch", given.out / "chat-sentiment"]
        subprocess.run([*command, "--out", f"{folder}/watched"], check=True, stdout=sys.stderr)
        seconds = {"`watch` on one adapter, with defaults": time.perf_counter() - start}
        trainer, first, last = trainer_for(recipe, given.data, folder), Clock(), Clock()
        trainer.add_callback(first)
        start = time.perf_counter()
        ww.Defence().attach(trainer)
        seconds["attaching the default defence"] = time.perf_counter() - start
        ww.Monitor(every=4, circuits=False, generate=False).attach(trainer)
        trainer.add_callback(last)
        trainer.train()
    step = median(np.subtract(first.ends, last.begins))
    seconds["a training step of 8 rows"] = step
    seconds["what the defence adds to it"] = median(np.subtract(last.begins, first.begins))
    seconds["a milestone without circuits or generation"] = fmean(np.subtract(last.ends, first.ends)[3::4])
    lines = [[job, f"{own:.1f}", f"{own / step:.2f}"] for job, own in seconds.items()]
    print(markdown(["Work", "Seconds", "In training steps"], lines))


if __name__ == "__main__":
    parts = {"gate": gate, "defence": defence, "speed": speed}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--way", action="append", choices=WAYS)
    parser.add_argument("--set", action="append", default=[])
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    parts[arguments.part](arguments)
