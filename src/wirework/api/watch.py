"""The monitor over saved checkpoints."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Any

from wirework.api.live_page import LivePage
from wirework.api.stored import PathLike
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.options import Options
from wirework.errors import InputError
from wirework.model.checkpoints import Checkpoint, architecture, load_checkpoint
from wirework.model.load import load_tokenizer
from wirework.model.model import Model
from wirework.progress import bars
from wirework.store.run import require_free
from wirework.training.events import Rules
from wirework.training.following import catch_up, in_order, listings
from wirework.training.history import History
from wirework.training.probes import Grouping, Probes, chosen_before, default_probes, own_probes, require_named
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
    origin = _origin(found[0], base)
    first = in_order(found, origin)[0]
    settings = {
        "base": origin,
        "run": found[0].run,
        "dtype": common.dtype or "float32",
        "default_probes": probes is None,
    }
    require_free(folder, "watch", settings)
    expected = architecture(first, common.family)

    def require_alike(checkpoint: Checkpoint) -> None:
        if (own := architecture(checkpoint, common.family)) not in (None, expected):
            raise InputError(f"{checkpoint.name} is {own}, so it did not come from {first.name}, {expected}.")

    require_alike(found[0])
    common = replace(common, tokenizer=common.tokenizer or _tokenizer([first, *found]))

    def load(checkpoint: Checkpoint) -> Model:
        require_alike(checkpoint)
        return load_checkpoint(
            checkpoint, common.tokenizer, origin, common.device, common.dtype, common.family, common.graph
        )

    if probes is None:
        made = default_probes(load(first), loss, common, chosen_before(folder))
    else:
        made = own_probes(str(first.folder(weights=False)), probes, loss, common, by)
    shown = {"model": origin or first.name, "checkpoints": names}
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
        suppress(*[KeyboardInterrupt] * follow),  # that is how following ends
    ):
        tried: set[str] = set()
        for batch in chain([found], batches):
            catch_up(watcher, in_order(batch, origin), load, tried, progress, follow)
    return watcher.history


def _origin(checkpoint: Checkpoint, base: PathLike | None) -> str | None:
    """The model before training: the one given, or else the one that an adapter names."""
    origin = checkpoint.base() if base is None else os.fspath(base)
    if origin == "":
        raise InputError(f"The adapter {checkpoint.name} does not name its model. Give it with --base.")
    if origin and Checkpoint(origin).base() is not None:
        raise InputError(f"The base {origin} is an adapter. Give the model that it was trained on.")
    return origin


def _tokenizer(checkpoints: Sequence[Checkpoint]) -> Any:
    """The first that is saved: a Trainer saves one only if it was given one."""
    for checkpoint in checkpoints[:2]:
        with suppress(InputError):
            return load_tokenizer(checkpoint.folder(weights=False))
    raise InputError(f"{checkpoints[0].name} has no tokenizer. Name the model it was trained from with --base.")
