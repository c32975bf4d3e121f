"""The rows that a model is watched on: the user's own, or the built-in tasks that the model can do."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wirework.data.load import Data
from wirework.data.subtasks import By
from wirework.data.tokens import Pair
from wirework.engine.diagnostics import chance
from wirework.engine.metrics import Metric
from wirework.engine.predict import predict
from wirework.errors import InputError, choose, warn
from wirework.inputs.options import Options, warn_of_ignored
from wirework.inputs.probe import Probe, prepare
from wirework.model.language_model import LanguageModel
from wirework.model.load import Source
from wirework.store.run import read_run

Probes = Mapping[str, Data] | Sequence[str | os.PathLike[str]] | Data
"""Data by name, several paths or built-in tasks, or one set of rows."""
Grouping = By | Mapping[str, By] | None
"""One rule for every probe's subtasks, or a rule for some of them by name."""

ROWS = 64
"""Of a probe, unless the user sets a limit. It is measured many times."""

BUILT_IN: Mapping[str, str] = {
    "facts": "relation",
    "grammar": "link",
    "copying": "words",
    "induction": "between",
    "ioi": "template",
    "greater-than": "century",
    "addition": "carry",
}
"""Each task, and the column that gives its subtasks."""
GENERAL = ("facts", "grammar", "copying")


def make_probe(
    source: Source, data: Data, metric: Metric, options: Options, by: By | None = None, quiet: bool = False
) -> Probe:
    """With no `by`, subtasks are a built-in task's own, or else first letters, or failing that random halves."""
    options = replace(options, limit=options.limit or ROWS)
    task = options.task(data)
    rules = [by] if by else [BUILT_IN.get(task.name, "first-letter"), "split-half"]
    for rule in rules:
        try:
            probe = prepare(source, task, metric, options, rule, quiet)
            break
        except InputError:
            if rule == rules[-1]:
                raise
    return replace(probe, settings={**probe.settings, "by": rule if isinstance(rule, str) else "function"})


def own_probes(source: Source, probes: Probes, metric: Metric, options: Options, by: Grouping) -> dict[str, Probe]:
    data = _named(probes)
    if not data:
        raise InputError("No probe is named. Leave probes out to use the built-in tasks.")
    for name in by if isinstance(by, Mapping) else ():
        choose(data, name, "probe")
    return {
        name: make_probe(source, rows, metric, options, by.get(name) if isinstance(by, Mapping) else by)
        for name, rows in data.items()
    }


def require_named(probes: Probes | None, by: Grouping, options: Mapping[str, object]) -> None:
    """Refuse, or warn of, what applies only to probes that the user names."""
    if probes is None:
        warn_of_ignored(options, ["columns"], "the default probes")
    if probes is None and by is not None:
        raise InputError("by groups the rows of probes that you name. The default ones have their own subtasks.")


def chosen_before(folder: Path) -> list[str]:
    """The built-in tasks that an earlier start of this run chose."""
    held = read_run(folder)[1] if (folder / "run.json").exists() else {}
    return [name for name in held["probes"] if name in BUILT_IN] if held.get("default_probes") else []


def _named(probes: Probes) -> dict[str, Data]:
    """A file is named by its stem and a built-in task by its own name, unless it is given as `NAME=DATA`."""
    if isinstance(probes, Mapping):
        return {str(name): data for name, data in probes.items()}
    paths = [probes] if isinstance(probes, str | os.PathLike) else probes
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in paths):
        return {"probe": probes}
    found: dict[str, Data] = {}
    for path in map(os.fspath, paths):
        match = None if os.path.exists(path) else re.fullmatch(r"([^=/\\]+)=(.+)", path)  # noqa: PTH110
        name, data = match.groups() if match else (Path(path).name.partition(".")[0] or "probe", path)
        if name in found:
            raise InputError(f"Two probes are called {name!r}. Give each its own name, as NAME=DATA.")
        found[name] = data
    return found


def default_probes(
    model: LanguageModel, metric: Metric, options: Options, chosen: Sequence[str] = ()
) -> dict[str, Probe]:
    """The built-in tasks on which the model is at least halfway from guessing to perfect.

    A resumed run passes those `chosen` at its start, since the model may have lost some by now.
    """
    options = replace(options, tokenizer=model.tokenizer, columns=None)
    probes = {}
    for name in chosen or BUILT_IN:
        with suppress(InputError):  # this tokenizer or context cannot hold the task
            probes[name] = make_probe(model.module, name, metric, options, quiet=True)  # the rows are not the user's
    if chosen:
        return probes
    if able := {name: one for name, one in probes.items() if _can_do(model, metric.fit(one.pairs), options)}:
        return able
    if not (general := {name: probes[name] for name in GENERAL if name in probes}):
        raise InputError(f"{model.name} cannot read any built-in task. Name a probe of your own.")
    warn(f"{model.name} can do none of the built-in tasks, so {', '.join(general)} say little. Name a probe.")
    return general


def _can_do(model: LanguageModel, pairs: Sequence[Pair], options: Options) -> bool:
    accuracy = predict(model, pairs, lambda out: out.correct, options.runtime).float().mean().item()
    return accuracy >= (1 + chance(pairs)) / 2
