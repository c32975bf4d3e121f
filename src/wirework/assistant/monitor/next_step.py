"""What to do about a run's verdict, as a line to type."""

import inspect
import json
import os
import shlex
from collections.abc import Mapping, Sequence
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from wirework.assistant.diff import Diff
from wirework.assistant.monitor.choice import ENOUGH, Choice
from wirework.assistant.monitor.events import Rules
from wirework.assistant.monitor.findings import would_gain_from_base
from wirework.assistant.monitor.milestones import Milestone
from wirework.errors import InputError
from wirework.inputs.options import Options
from wirework.model.load import whole_config
from wirework.model.pretrained import loader_of

DEFENCE = "ww.Defence().attach(trainer)"
OF_BLAME = ("--allow", "--tolerance", "--columns", "--encoding")
"""The flags that mean to `blame` what they do to `watch`."""
WHY_BLAME = "To see which of those rows taught it that:"


class NextStep(NamedTuple):
    why: str
    line: str
    """A command, or a line of Python."""
    blame: str = ""
    """The command that finds the rows which did the harm, where there was any."""


def next_step(
    change: Diff, choice: Choice, milestones: Sequence[Milestone], rules: Rules, made: Mapping[str, Any], folder: Path
) -> NextStep | None:
    """Return the next step, if there is one. A run that watches only for grokking has none."""
    if made.get("served"):  # there are no weights to keep or to mend
        if not change.worse or milestones[-1].causes:
            return None
        why = "To see whether training or shipping did it, check the fine-tune as it was saved, in the place of MODEL:"
        return NextStep(why, "wirework watch MODEL --out watched")
    watch = ["wirework", "watch", *map(str, made.get("checkpoints") or ())]
    if milestones and rules.failing(milestones[-1]):
        line = shlex.join([*watch, *_base_of(made, milestones), *_checks(made, rules), "--out", f"{folder}-2"])
        return NextStep("Then check it again:", line)
    if not change.has_compared:
        if would_gain_from_base(milestones, rules):
            line = shlex.join([*watch, *_checks(made, rules), "--out", f"{folder}-with-base", "--base", "MODEL"])
            return NextStep("Name the model that training began from, in the place of MODEL:", line)
        if len(milestones) < 2 or milestones[-1].missing:
            return NextStep(
                "Once another step has been measured, draw the page again:",
                shlex.join(["wirework", "report", str(folder)]),
            )
        return None
    if change.is_undecided:
        if watch[2:]:
            checks = _checks(made, rules, without="prompts")
            line = shlex.join([*watch, *_base_of(made, milestones), *checks, "--out", f"{folder}-2"])
            return NextStep("Give more prompts, or use all the built-in ones:", line)
        return NextStep("Save the model, and let watch ask more prompts of it:", "trainer.save_model()")
    keep = choice.keep
    if keep and choice.unharmed and (choice.gain is None or choice.gain >= ENOUGH or not change.worse):
        if name := keep.checkpoint or keep.path:
            return NextStep("Load the checkpoint to keep:", _loading(name))
        return NextStep(f"Save the weights of {keep.label}:", 'model.save_pretrained("kept")')
    if not change.worse and not milestones[-1].missing:
        return NextStep("Nothing is worse, so save the model:", "trainer.save_model()")
    if made.get("checkpoints") and milestones[0].step <= 0 and not milestones[-1].missing:
        models = [milestones[-1].label, "--base", milestones[0].label]
        checks = _checks(made, rules, task_as="--eval", without="lm-eval")  # the task's rows stay held out
        line = shlex.join(["wirework", "repair", *models, "--task", "ROWS", *checks, "--out", "repaired"])
        why = f"Train again with {DEFENCE} before trainer.train(), or repair this one"
        shared = [word for flag in zip(checks[::2], checks[1::2], strict=True) if flag[0] in OF_BLAME for word in flag]
        blame = shlex.join(["wirework", "blame", *models, "--task", "ROWS", *shared, "--out", "blamed"])
        return NextStep(f"{why}, with its training rows in the place of ROWS:", line, blame)
    why = "To learn the task without the harm, train again with this line before trainer.train()"
    return NextStep(f"{why}, or if it was there, raise its anchor_lambda:", DEFENCE)


def flags_of(
    prompts: Any,
    probes: Any,
    grader: Any,
    lm_eval: str | Sequence[str],
    tolerance: Mapping[str, float] | None,
    options: Options,
) -> list[tuple[str, str]]:
    """Return the flags that ask a later command for the same checks. What was given in memory has none."""
    flags = [("--tolerance", f"{name}={size}") for name, size in (tolerance or {}).items()]
    flags += [("--lm-eval", name) for name in ([lm_eval] if isinstance(lm_eval, str) else lm_eval)]
    for flag, given in {"--prompts": prompts, "--probe": probes}.items():
        values = given if isinstance(given, list | tuple) else [given]
        flags += [(flag, os.fspath(value)) for value in values if isinstance(value, str | os.PathLike)]
    if inspect.isfunction(grader) and grader.__qualname__.isidentifier() and grader.__module__ != "__main__":
        flags.append(("--grader", f"{grader.__code__.co_filename}:{grader.__name__}"))
    if options.encoding:
        flags.append(("--encoding", options.encoding))
    if options.columns:
        flags.append(("--columns", ",".join(f"{ours}={theirs}" for ours, theirs in options.columns.items())))
    return flags


def _checks(made: Mapping[str, Any], rules: Rules, task_as: str = "--task", without: str = "") -> list[str]:
    """Return the flags that have a model checked as this run was, `without` one option and what it brings."""
    flags = [*(("--allow", name) for name in rules.allow), *made.get("flags", ())]
    if made.get("task") and Path(made["task"]).exists():
        flags.append((task_as, made["task"]))
    elif task_as == "--task":
        flags = [flag for flag in flags if flag[0] != "--grader"]
    kept = [(flag, value) for flag, value in flags if flag != f"--{without}" and not value.startswith(f"{without}:")]
    return list(chain.from_iterable(kept))


def _base_of(made: Mapping[str, Any], milestones: Sequence[Milestone]) -> list[str]:
    return (
        ["--base", milestones[0].label]
        if milestones[0].step <= 0 and made.get("model") not in made["checkpoints"]
        else []
    )


def _loading(name: str) -> str:
    repository, _, revision = (name, "", "") if Path(name).exists() else name.partition("@")
    arguments = json.dumps(repository, ensure_ascii=False) + (f", revision={json.dumps(revision)}" if revision else "")
    loader = "AutoModelForCausalLM"
    with suppress(InputError):  # the line is still of use if the model has gone
        loader = loader_of(whole_config(name).to_dict()).__name__ if Path(name).exists() else loader
    return f"model = {loader}.from_pretrained({arguments})"
