"""The monitor over saved checkpoints."""

import os
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from wirework.api.live_page import LivePage
from wirework.api.stored import PathLike
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.options import Options
from wirework.errors import InputError
from wirework.model.checkpoints import Checkpoint
from wirework.model.load import base_of, load_config
from wirework.model.saved import Saved
from wirework.progress import bars
from wirework.store.run import require_free
from wirework.training.events import Rules
from wirework.training.following import accept_move, catch_up, in_order, listings
from wirework.training.history import History
from wirework.training.probes import Grouping, Probes, chosen_before, default_probes, own_probes, require_named
from wirework.training.saved_run import SavedRun
from wirework.training.score import Score, require_loss
from wirework.training.watcher import Watcher


def watch(
    checkpoints: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    base: PathLike | None = None,
    probes: Probes | None = None,
    by: Grouping = None,
    metric: str | MetricFunction = "nll",
    method: str | None = None,
    steps: int | None = None,
    reference: int | None = None,
    alpha: float = Rules.alpha,
    drop: float = Rules.drop,
    follow: bool = False,
    **options: Any,
) -> History:
    """Measure checkpoints, LoRA adapters or hub revisions in step order, after the model that they came from.

    With no `probes`, it uses the built-in tasks that the first model can do. A stopped run resumes, and
    a later one measures only what is new. `follow` waits for more, until a Trainer's last or Ctrl-C.
    `method` is `eap-ig`, with two `steps` unless told otherwise, or `eap`. A resumed run keeps its own.
    """
    common, loss, rules, folder = Options.of(options), choose_metric(metric), Rules(alpha, drop, reference), Path(out)
    require_loss(loss)
    require_named(probes, by)
    names = [os.fspath(one) for one in ([checkpoints] if isinstance(checkpoints, str | os.PathLike) else checkpoints)]
    require_free(folder, "watch", {})
    score = Score.for_run(folder, method, steps)
    batches = listings(names, follow)
    found = next(batches)
    given = None if base is None else os.fspath(base)
    origin = _origin(found[0], given)
    accept_move(folder, found, origin)
    settings = {
        "base": origin,
        "run": found[0].run,
        "dtype": common.dtype or "float32",
        "default_probes": probes is None,
    }
    require_free(folder, "watch", settings)
    run = SavedRun(in_order(found, origin), given, common)
    if probes is None:
        made = default_probes(run.load(run.first), loss, run.options, chosen_before(folder))
    else:
        made = own_probes(run.first.on(given), probes, loss, run.options, by)
    made = {name: replace(probe, notes=[*probe.notes, *run.notes]) for name, probe in made.items()}
    settings["token_fingerprint"] = " ".join(probe.settings["token_fingerprint"] for probe in made.values())
    shown = {"model": run.first.name, "checkpoints": names}
    with (
        bars(common.progress) as progress,
        Watcher(
            made,
            folder,
            score=score,
            job="watch",
            settings=settings,
            made=shown,
            rules=rules,
            metric=loss,
            budget=common.batch_tokens,
            progress=progress,
            publish=LivePage(),
        ) as watcher,
        suppress(KeyboardInterrupt) if follow else nullcontext(),  # that is how following ends
    ):
        tried: set[str] = set()
        for batch in chain([found], batches):
            catch_up(watcher, in_order(batch, origin), run, tried, progress, follow)
    return watcher.history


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
