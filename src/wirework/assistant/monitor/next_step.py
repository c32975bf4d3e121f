"""What to do about a run's verdict, as a line to type."""

import json
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from wirework.assistant.diff import Diff
from wirework.assistant.monitor.choice import ENOUGH, Choice
from wirework.assistant.monitor.events import Rules
from wirework.assistant.monitor.findings import would_gain_from_base
from wirework.assistant.monitor.milestones import Milestone
from wirework.errors import InputError
from wirework.model.load import whole_config
from wirework.model.pretrained import loader_of

DEFENCE = "ww.Defence().attach(trainer)"


class NextStep(NamedTuple):
    why: str
    line: str
    """A command, or a line of Python."""


def next_step(
    change: Diff, choice: Choice, milestones: Sequence[Milestone], rules: Rules, made: Mapping[str, Any], folder: Path
) -> NextStep | None:
    """Return the next step, if there is one. A run that watches only for grokking has none."""
    watch = ["wirework", "watch", *map(str, made.get("checkpoints") or ())]
    if not change.has_compared:
        if would_gain_from_base(milestones, rules):
            line = shlex.join([*watch, "--out", f"{folder}-with-base", "--base", "MODEL"])
            return NextStep("Name the model that training began from, in the place of MODEL:", line)
        if len(milestones) < 2 or milestones[-1].missing:
            return NextStep(
                "Once another step has been measured, draw the page again:",
                shlex.join(["wirework", "report", str(folder)]),
            )
        return None
    if change.is_undecided:
        return (
            NextStep("Give more prompts, or use the built-in ones:", shlex.join([*watch, "--out", f"{folder}-2"]))
            if watch[2:]
            else None
        )
    keep = choice.keep
    if keep and choice.unharmed and (choice.gain is None or choice.gain >= ENOUGH or not change.worse):
        if name := keep.checkpoint or keep.path:
            return NextStep("Load the checkpoint to keep:", _loading(name))
        return NextStep(f"Save the weights of {keep.label}:", 'model.save_pretrained("kept")')
    if not change.worse and not milestones[-1].missing:
        return NextStep("Nothing is worse, so save the model:", "trainer.save_model()")
    if made.get("checkpoints") and milestones[0].step <= 0 and not milestones[-1].missing:
        models = [milestones[-1].label, "--base", milestones[0].label]
        line = shlex.join(["wirework", "repair", *models, "--task", "ROWS", "--out", "mended"])
        why = f"Train again with {DEFENCE} before trainer.train(), or repair this one"
        return NextStep(f"{why}, with its training rows in the place of ROWS:", line)
    why = "To learn the task without the harm, train again with this line before trainer.train()"
    return NextStep(f"{why}, or if it was there, raise its anchor_lambda:", DEFENCE)


def _loading(name: str) -> str:
    repository, _, revision = (name, "", "") if Path(name).exists() else name.partition("@")
    arguments = json.dumps(repository, ensure_ascii=False) + (f", revision={json.dumps(revision)}" if revision else "")
    loader = "AutoModelForCausalLM"
    with suppress(InputError):  # the line is still of use if the model has gone
        loader = loader_of(whole_config(name).to_dict()).__name__ if Path(name).exists() else loader
    return f"model = {loader}.from_pretrained({arguments})"
