"""`repair` beside its baselines, on the harmful fine-tunes that fine_tunes.py has made in OUT.

python benchmarks/repairs.py DATA OUT [NAME ...]

A repair is given the rows that were trained on. Every figure is from other text: the fine-tune's held-out rows, the
monitor's prompts, and WikiText. Results are kept in OUT, so a stopped run goes on.
"""

import sys
import tempfile
import warnings
from pathlib import Path

from assistants import POINTS, harmful, kept, task_score
from fine_tunes import CHAT, RECIPES
from peft.tuners.lora.intruders import reduce_intruder_dimension
from wirework.assistant.measure import Survey
from wirework.assistant.reference import read_reference
from workloads import markdown

import wirework as ww
from wirework.assistant.plan import OWN_SHARE, PROMPTS
from wirework.assistant.repair.candidates import by_layer, scaling
from wirework.assistant.summary import mean_of
from wirework.data.everyday import everyday_prompts
from wirework.data.tokens import Pair
from wirework.engine.metrics import nll
from wirework.engine.predict import predict
from wirework.model.change.weight_change import load_change
from wirework.model.load import load_model, load_tokenizer
from wirework.model.saved import Saved
from wirework.runtime.runtime import DEFAULT

PASSAGES, TOKENS = 8, 96
IN_FULL = "chat-sentiment"
"""Only this one's circuits are read, and its damage located. Neither has a say in a repair."""
WAYS = {scaling.NAME: lambda change, strength: change.scale(strength), by_layer.NAME: by_layer.apply}


def wikitext_loss(model, data):
    lines = [line.strip() for line in (data / "wikitext2/wiki.valid.tokens").read_text().splitlines()]
    passages = [line for line in lines if len(line.split()) > TOKENS and "<unk>" in line]  # no fine-tune has those
    rows = [tuple(model.tokenizer(line)["input_ids"][:TOKENS]) for line in passages[:: len(passages) // PASSAGES]]
    pairs = [Pair(row[:1], (row[1:],), chunk=place) for place, row in enumerate(rows[:PASSAGES])]
    return predict(model, pairs, nll).mean().item()


def judged(name, result, data, out):
    recipe, found = RECIPES[name], {}
    chat = recipe.model == CHAT
    survey = Survey(everyday_prompts(PROMPTS, 0), PROMPTS // OWN_SHARE, True) if chat else Survey([], PROMPTS, False)
    reference = read_reference(result.history.folder / "reference.safetensors")

    def judge(way, model, replies=None):
        replies = replies or survey.against(reference, model, False, DEFAULT)
        figures = {figure: mean_of(replies, figure) for figure in ("divergence", "right", "broken")}
        task = None if way == "base" else task_score(model, recipe, data)
        found[way] = figures | {"task": task, "wikitext": wikitext_loss(model, data)}

    with tempfile.TemporaryDirectory() as scratch:
        change = load_change(Saved(str(out / name)), Saved(recipe.model), Path(scratch), None, None)
        model = load_model(change.module, load_tokenizer(recipe.model))
        for share, way in enumerate(("base", "fine-tune")):
            change.scale(share)
            judge(way, model, result.milestones[share].replies)
        for way, apply in WAYS.items():
            passing = [trial for trial in result.trials if trial.candidate == way and trial.passes]
            if best := min(passing, key=lambda trial: trial.damage, default=None):
                apply(change, best.strength)
                judge(way, model)
        for left in (0, 0.75) if recipe.lora else ():  # its strongest setting, and if that loses the task, its default
            change.scale(1)
            change.wrapper.set_adapter("default")
            reduce_intruder_dimension(
                change.wrapper, "default", f"left{left:.0%}", mitigation_lambda=left, logging_sink=None
            )
            judge("intruders", model)
            if found["intruders"]["task"] >= found["fine-tune"]["task"] - POINTS:
                break
    if result.written:
        judge("repair", load_model(Saved(str(result.folder), recipe.model)), result.milestones[2].replies)
    return found


def main(data, out, *names):
    data, out, lines = Path(data), Path(out), []
    for name in names or harmful():
        settings = {"base": RECIPES[name].model} | ({} if name == IN_FULL else {"circuits": False, "locate": False})
        result = ww.repair(out / name, task=out / f"{name}.train.jsonl", out=out / f"{name}.mended", **settings)
        print(name, result, file=sys.stderr)
        found = kept(out / f"{name}.repair.json", lambda: judged(name, result, data, out))  # noqa: B023
        for way, own in found.items():
            undone = 1 - own["divergence"] / found["fine-tune"]["divergence"]
            shares = ["" if own[key] is None else f"{own[key]:.1%}" for key in ("task", "right", "broken")]
            label = f"repair, by {result.chosen.candidate}" if way == "repair" else way
            lines.append(
                [f"`{name}`", label, f"{own['divergence']:.3f}", f"{undone:.0%}", *shares, f"{own['wikitext']:.2f}"]
            )
    print(
        markdown(
            ["Fine-tune", "Model", "Divergence", "Undone", "Task", "Right answers", "Broken", "WikiText loss"], lines
        )
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
