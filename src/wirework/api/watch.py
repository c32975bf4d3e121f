"""The monitor over saved checkpoints."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Unpack

from wirework.api.runs import run_folder
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.errors import InputError
from wirework.inputs.declared import MetricName, PathLike, ScoreName, SeriesOptions
from wirework.inputs.options import Options
from wirework.inputs.watched_probes import Grouping, Probes, chosen_before, default_probes, own_probes, require_named
from wirework.model.checkpoints import Checkpoint
from wirework.model.load import base_of, load_config
from wirework.model.saved import Saved
from wirework.monitor.events import Rules
from wirework.monitor.following import accept_move, catch_up, in_order, listings
from wirework.monitor.history import History
from wirework.monitor.readings import CircuitReading
from wirework.monitor.recorder import Recorder
from wirework.monitor.saved_run import SavedRun
from wirework.monitor.score import require_loss, score_of_run


def watch(
    checkpoints: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    base: PathLike | None = None,
    probes: Probes | None = None,
    by: Grouping = None,
    metric: MetricName | MetricFunction = "nll",
    method: ScoreName | None = None,
    steps: int | None = None,
    reference: int | None = None,
    alpha: float = Rules.alpha,
    drop: float = Rules.drop,
    follow: bool = False,
    **options: Unpack[SeriesOptions],
) -> History:
    """Measure checkpoints, LoRA adapters or hub revisions in step order, after the model that they came from.

    With no `probes`, it uses the built-in tasks that the first model can do. A stopped run resumes, and
    a later one measures only what is new. `follow` waits for more, until a Trainer's last or Ctrl-C.
    `method` is `eap-ig`, with two `steps` unless told otherwise, or `eap`. A resumed run keeps its own.
    """
    common, loss, rules = Options.of(options).alone(), choose_metric(metric), Rules(alpha, drop, reference)
    require_loss(loss)
    require_named(probes, by, options)
    given = None if base is None else os.fspath(base)
    names = [os.fspath(one) for one in ([checkpoints] if isinstance(checkpoints, str | os.PathLike) else checkpoints)]
    folder = run_folder("watch", out, common.runtime)
    folder.check({})
    score = score_of_run(folder, method, steps)
    batches = listings(names, follow)
    found = next(batches)
    origin = _origin(found[0], given)
    accept_move(Path(out), found, origin)
    settings = {
        "base": origin,
        "run": found[0].run,
        "dtype": common.dtype or "float32",
        "default_probes": probes is None,
    }
    folder.check(settings)

    run = SavedRun(in_order(found, origin), given, common)
    if probes is None:
        ready = default_probes(run.load(run.first), loss, run.options, chosen_before(Path(out)))
    else:
        ready = own_probes(run.first.on(given), probes, loss, run.options, by)
    ready = {name: replace(probe, notes=[*probe.notes, *run.notes]) for name, probe in ready.items()}
    settings["token_fingerprint"] = " ".join(probe.settings["token_fingerprint"] for probe in ready.values())
    readings, made = [CircuitReading(score, loss)], {"model": run.first.name, "checkpoints": names}
    with (
        common.running() as runtime,
        Recorder(ready, readings, folder, runtime, settings=settings, made=made, rules=rules) as recorder,
    ):
        tried: set[str] = set()
        try:
            for batch in chain([found], batches):
                catch_up(recorder, in_order(batch, origin), run, tried, follow)
        except KeyboardInterrupt:
            if not follow:  # otherwise that is how following ends
                raise
    return recorder.history


def _origin(checkpoint: Checkpoint, base: str | None) -> str | None:
    """The model before training: the one given, or else the one that an adapter names."""
    if base and Saved(base).needs_base:
        raise InputError(f"The base {base} is an adapter. Give the model that it was trained on.")
    saved = checkpoint.on(base)
    if saved.needs_base:
        return base_of(saved).name
    if base is None and saved.base_name:  # merged weights beside their adapter need no base, but it may be at hand
        with suppress(InputError):
            load_config(saved.base_name)
            return saved.base_name
    return base
