"""The rows that a model is watched on: the user's own, or the built-in tasks that the model can do."""

import os
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from wirework.data.known_skills import SKILLS, skill
from wirework.data.load import Data
from wirework.data.pairing import SMALLEST
from wirework.data.subtasks import By
from wirework.data.tokens import Pair
from wirework.engine.diagnostics import chance
from wirework.engine.metrics import Metric
from wirework.engine.predict import predict
from wirework.errors import InputError, Topic, choose, option, topic_of, warn
from wirework.inputs.options import Options, warn_of_ignored
from wirework.inputs.probe import Probe, prepare
from wirework.model.language_model import LanguageModel
from wirework.model.load import Source
from wirework.store.run import read_run

OWN_ROWS = "Name a probe, which is a set of your own rows with answers."
Probes = Mapping[str, Data] | Sequence[str | os.PathLike[str]] | Data
"""Data by name, several paths or built-in tasks, or one set of rows."""
SubtaskRules = By | Mapping[str, By] | None
"""One rule for every probe's subtasks, or a rule for some of them by name."""

ROWS = 64
"""The rows of a probe, unless the user sets a limit. They are few, since it is measured many times."""
ASSISTANT_ROWS = 16
"""An assistant's default probes are smaller still, since its replies are read too."""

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
    """Return a probe of a sample of the rows, which records the rule for its subtasks.

    With no `by`, subtasks are a built-in task's own, or else first letters, or failing that random halves.
    """
    options = replace(options, limit=options.limit or ROWS)
    task = options.task(data)

    def grouped(rule: By) -> Probe:
        probe = prepare(source, task, metric, options, rule, quiet=True)
        if not quiet:
            for note in probe.notes[len(task.notes) :]:  # the task's own were shown as it was read
                if topic_of(note) != Topic.PAIRING:
                    warn(note)
        return replace(probe, settings={**probe.settings, "by": rule if isinstance(rule, str) else "function"})

    if by:
        return grouped(by)
    with suppress(InputError):
        return grouped(BUILT_IN.get(task.name, "first-letter"))
    return grouped("split-half")


def own_probes(source: Source, probes: Probes, metric: Metric, options: Options, by: SubtaskRules) -> dict[str, Probe]:
    """Return the probes that the user named."""
    data = _named(probes)
    if not data:
        raise InputError(f"No probe is named. Leave {option('probes')} out to use the built-in tasks.")
    rules = by if isinstance(by, Mapping) else dict.fromkeys(data, by)
    for name in rules:
        choose(data, name, "probe")
    return {name: make_probe(source, rows, metric, options, rules.get(name)) for name, rows in data.items()}


def check_probe_options(probes: Probes | None, by: SubtaskRules, options: Mapping[str, object], has_rows: bool) -> None:
    """Refuse, or warn of, what applies only to probes that the user names. `has_rows` says that other data is."""
    if probes is not None:
        return
    if not has_rows:
        warn_of_ignored(options, ["columns"], "the default probes")
    if by is not None:
        raise InputError(
            f"{option('by')} groups the rows of probes that you name. The default ones have their own subtasks."
        )


def chosen_before(folder: Path) -> list[str]:
    """Return the built-in tasks that an earlier start of this run chose."""
    if not (folder / "run.json").exists():
        return []
    settings = read_run(folder)[1]
    if not settings.get("default_probes"):
        return []
    return [name for name in settings["probes"] if name in BUILT_IN]


def _named(probes: Probes) -> dict[str, Data]:
    """Return the data by name: a file's stem or a built-in task's own name, unless it is given as `NAME=DATA`."""
    if isinstance(probes, Mapping):
        return {str(name): data for name, data in probes.items()}
    paths = [probes] if isinstance(probes, str | os.PathLike) else probes
    if not isinstance(paths, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in paths):
        return {"probe": probes}
    found: dict[str, Data] = {}
    for path in map(os.fspath, paths):
        named = re.fullmatch(r"([^=/\\]+)=(.+)", path)
        if named and not os.path.exists(path):  # noqa: PTH110 - Path's own raises on an overlong name
            name, data = named.groups()
        else:
            name, data = Path(path).name.partition(".")[0] or "probe", path
        if name in found:
            raise InputError(f"Two probes are called {name!r}. Give each its own name, as NAME=DATA.")
        found[name] = data
    return found


def default_probes(
    model: LanguageModel, metric: Metric, options: Options, chosen: Sequence[str] = ()
) -> dict[str, Probe]:
    """Return the built-in tasks on which the model is at least halfway from guessing to perfect.

    A resumed run passes those `chosen` at its start, since the model may have lost some by now.
    """
    options = replace(options, tokenizer=model.tokenizer, columns=None)
    probes = {}
    for name in chosen or BUILT_IN:
        with suppress(InputError):  # this tokenizer or context cannot hold the task
            probes[name] = make_probe(model.module, name, metric, options, quiet=True)  # the rows are not the user's
    if chosen:
        return probes
    able = {name: probe for name, probe in probes.items() if _can_do(model, metric.fit(probe.pairs), options)}
    if able:
        return able
    general = {name: probes[name] for name in GENERAL if name in probes}
    if not general:
        raise InputError(f"{model.name} cannot read any built-in task. {OWN_ROWS}")
    warn(f"{model.name} can do none of the built-in tasks, so they show little: {', '.join(general)}. {OWN_ROWS}")
    return general


def assistant_probes(source: Source, metric: Metric, options: Options) -> dict[str, Probe]:
    """Return the default probes of an assistant, which are asked in its chat template."""
    rows = max(options.limit or ASSISTANT_ROWS, 2 * SMALLEST)
    options = replace(options, chat=True, columns=None, limit=rows)
    probes = {kind: skill(kind, rows, options.seed) for kind in SKILLS}
    return {
        kind: replace(make_probe(source, task, metric, options, "split-half", quiet=True), keeps_wrong=True)
        for kind, task in probes.items()
    }


def _can_do(model: LanguageModel, pairs: Sequence[Pair], options: Options) -> bool:
    accuracy = predict(model, pairs, lambda out: out.correct, options.runtime).float().mean().item()
    return accuracy >= (1 + chance(pairs)) / 2
