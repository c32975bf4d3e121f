"""`watch`, where the fine-tune or its base is behind a server, or is a GGUF file."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from wirework.api.runs import run_folder
from wirework.assistant import markdown
from wirework.assistant.monitor.events import Rules
from wirework.assistant.monitor.following import UNFINISHED
from wirework.assistant.monitor.history import History
from wirework.assistant.monitor.recorder import Recorder
from wirework.assistant.plan import Request
from wirework.assistant.shipped.comparing import compare
from wirework.assistant.shipped.gguf import is_gguf, require_servable
from wirework.assistant.shipped.server import checked_url
from wirework.assistant.shipped.sides import Named, opened
from wirework.errors import InputError, option
from wirework.inputs.options import Options
from wirework.store.run import PAGE
from wirework.tracking.tracker import Tracker

KEY, BASE_KEY = "WIREWORK_API_KEY", "WIREWORK_BASE_API_KEY"


def served_pair(
    names: list[str], base: str | None, server: str | None, base_server: str | None, of_weights: Mapping[str, Any]
) -> tuple[Named, Named] | None:
    """Return the base and the fine-tune, if either is served. `of_weights` says which options need loaded weights."""
    if server is None and base_server is None and not any(map(is_gguf, [*names, base or ""])):
        return None
    if len(names) > 1:
        raise InputError("With a server or a GGUF file, one model is checked at a time.")
    if base is None:
        raise InputError(
            f"Name the model to compare {names[0]} with, as {option('base')}: the one before training, or the "
            "fine-tune before it was converted or served."
        )
    if given := [name for name, value in of_weights.items() if value]:
        raise InputError(f"{given[0]} needs both models' weights, so it cannot go with a server or a GGUF file.")
    pair = (
        Named(
            base, None if base_server is None else checked_url(base_server, option("base_server"), BASE_KEY), BASE_KEY
        ),
        Named(names[0], None if server is None else checked_url(server, option("server"), KEY), KEY),
    )
    for one in pair:
        if one.url is None and one.is_served:
            require_servable(Path(one.name))
    return pair


def watch_served(base: Named, tuned: Named, request: Request, rules: Rules, options: Options, out: Path) -> History:
    folder = run_folder("watch", out, options.runtime)
    settings = {"base": base.name, "run": tuned.name, "served": True}
    folder.check(settings)
    for name in (markdown.FILE, PAGE):  # a run that fails must not leave an older verdict
        (out / name).unlink(missing_ok=True)
    with options.running() as runtime, ExitStack() as stack:
        before, after = opened(base, tuned, options, out / UNFINISHED, runtime, stack)
        suite = replace(request.suite(before.reader, True, options), reads_divergence=False)
        if suite.untested is None:
            raise InputError(f"A server is asked through its chat API, so {option('prompts')} cannot be plain text.")
        request.require_graded(suite)
        made = {"model": after.name, "base": before.name, "served": True, "replies": "in the chat template"}
        recorder = Recorder(
            Tracker({}, [], out, runtime),
            folder,
            suite=suite,
            settings=settings,
            made=made | ({"task": request.task.name} if request.task else {}),
            rules=rules,
            announce=(),
            is_training=False,
        )
        with recorder:
            compare(recorder, before, after)
    return recorder.history
