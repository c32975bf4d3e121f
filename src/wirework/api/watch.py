"""Compare saved checkpoints with the model that they came from."""

import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from itertools import chain
from pathlib import Path
from typing import Literal, Unpack

from wirework.api.runs import run_folder
from wirework.api.shipped import served_pair, watch_served
from wirework.assistant import markdown
from wirework.assistant.abilities.harness import harness_tasks
from wirework.assistant.abilities.task import Grader
from wirework.assistant.monitor.events import Rules, rules_of
from wirework.assistant.monitor.following import accept_move, in_order, listings, unmeasured_newest
from wirework.assistant.monitor.history import History
from wirework.assistant.monitor.next_step import flags_of
from wirework.assistant.monitor.recorder import Recorder
from wirework.assistant.plan import Request, allowed
from wirework.assistant.saved_run import SavedRun, origin_of_run
from wirework.assistant.watch import locate_last, watch_run
from wirework.data.load import Data
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.errors import HarmError, InputError, choose, option
from wirework.inputs.declared import MetricName, PathLike, ScoreName, SeriesOptions
from wirework.inputs.options import Options
from wirework.model.change.weight_change import require_change
from wirework.model.load import precision_for
from wirework.store.atomic import write_text
from wirework.tracking.events import ALARMS
from wirework.tracking.probes import Probes, SubtaskRules, check_probe_options
from wirework.tracking.score import require_loss, score_of_run


def watch(
    checkpoints: PathLike | Sequence[PathLike],
    *,
    out: PathLike,
    base: PathLike | None = None,
    server: str | None = None,
    base_server: str | None = None,
    probes: Probes | None = None,
    by: SubtaskRules = None,
    metric: MetricName | MetricFunction = "nll",
    method: ScoreName | None = None,
    steps: int | None = None,
    reference: int | None = None,
    alpha: float = Rules.alpha,
    drop: float = Rules.drop,
    follow: bool = False,
    prompts: Data | bool | None = None,
    task: Data | None = None,
    grader: Grader | None = None,
    lm_eval: str | Sequence[str] = (),
    allow: str | Collection[str] = (),
    generate: bool = True,
    circuits: bool | None = None,
    tolerance: Mapping[str, float] | None = None,
    fail_on: Literal["worse", "changed"] | str | None = None,
    locate: bool = False,
    **options: Unpack[SeriesOptions],
) -> History:
    """Measure checkpoints, LoRA adapters or hub revisions in step order, after the model that they came from.

    A stopped run resumes, and a later one measures only what is new.

    Args:
        checkpoints: A Trainer's output folder, a pattern of hub revisions such as `EleutherAI/pythia-70m@step*`, or
            several models. One model may also be a GGUF file, or its name on `server`.
        out: The folder for the milestones and the page.
        base: The model before training. By default it is the one that an adapter names.
        server: The address of an OpenAI-compatible server that has the fine-tune. Its key is in `WIREWORK_API_KEY`.
        base_server: The same for the base, with its key in `WIREWORK_BASE_API_KEY`.
        probes: The rows to measure on: one set, several files or built-in tasks, or sets by name. With none, it uses
            built-in ones.
        by: How rows fall into subtasks: a column, a rule or a function, or one for each probe by name.
        metric: `nll`, `logit-diff`, `prob-diff`, `choice`, or a function.
        method: `eap-ig`, the default, or `eap`. A resumed run keeps its own.
        steps: The steps of EAP-IG, two by default.
        reference: Retention and forgetting are judged against the first milestone from this step on.
        alpha: The most often that each kind of tested alarm fires in a run where nothing changes.
        drop: How far retention must fall from 1 to be an event.
        follow: Whether to wait for more checkpoints, until a Trainer's last or Ctrl-C.
        prompts: Prompts without answers, or plain text, on which to read the model's replies. By default an assistant
            gets built-in ones, and a plain model writes its own unless probes are named. True or False decides it.
        task: Rows of the task that is being learned, to show what was gained.
        grader: A function from a reply's text and its row of `task` to whether the reply is right.
        lm_eval: Tasks of lm-evaluation-harness, by name or YAML file, to test as further abilities.
        allow: The abilities, or the causes, whose change was meant.
        generate: Whether the model writes replies at each milestone. If not, only their divergence is read.
        circuits: Whether to read circuits. By default they are read wherever the model's anatomy can be.
        tolerance: The least changes that are harm, by name: `divergence`, `replies`, `accuracy` and `loss`.
        fail_on: With `worse`, raise `HarmError` unless the last checkpoint passes. With `changed`, raise it too if the
            model has only moved far. The folder is written either way.
        locate: Whether to split the last checkpoint's damage and gain among its layers, matrices, heads and MLPs.
        **options: The common options, such as `limit` and `device`.

    Returns:
        A `History`, which says what got worse and which checkpoint to keep.

    Example:
        >>> history = ww.watch(adapter, out="watched", limit=12)
        >>> history.passed
        False
    """
    common = replace(Options.of(options).alone("watch"), needs_anatomy=False)
    loss = choose_metric(metric)
    benchmarks = harness_tasks(lm_eval)
    rules = rules_of(
        alpha, drop, reference, tolerance, allowed(allow, [one.name for one in benchmarks]), probes is None
    )
    require_loss(loss)
    if fail_on is not None:
        choose(dict.fromkeys(["worse", "changed"]), fail_on, "condition to fail on")
    check_probe_options(probes, by, options, task is not None or not isinstance(prompts, bool | None))
    request = Request(probes, by, loss, None, generate, circuits, options.get("chat"))
    request = replace(request.reading(prompts, task, common, grader), benchmarks=benchmarks)
    given_base = None if base is None else os.fspath(base)
    if isinstance(checkpoints, str | os.PathLike):
        checkpoints = [checkpoints]
    names = [os.fspath(checkpoint) for checkpoint in checkpoints]
    of_weights = {
        option("probes"): probes is not None,
        option("prompts", "none"): prompts is False,
        option("generate", False): not generate,
        option("chat", False): options.get("chat") is False,
        option("circuits"): circuits,
        option("locate"): locate,
        option("follow"): follow,
        option("reference"): reference,
        option("fail_on", "changed"): fail_on == "changed",
        "A tolerance of divergence": rules.divergence_is_harm,
    }
    if pair := served_pair(names, given_base, server, base_server, of_weights):
        return _finished(watch_served(*pair, request, rules, common, Path(out)), fail_on, None)

    folder = run_folder("watch", out, common.runtime)
    folder.check({})
    score = score_of_run(folder, method, steps)
    later_listings = listings(names, follow)
    found = next(later_listings)
    origin = origin_of_run(found[0], given_base)
    if locate:
        if origin is None:
            raise InputError(
                f"{option('locate', True)} needs the model before training. Give it with {option('base')}."
            )
        require_change(found[-1].on(given_base))
    common = replace(common, dtype=precision_for(found[-1].on(given_base), common.runtime.device, common.dtype))
    accept_move(Path(out), found, origin)
    settings = {
        "base": origin,
        "run": found[0].run,
        "dtype": common.dtype,
        "default_probes": probes is None,
    }
    folder.check(settings)
    (Path(out) / markdown.FILE).unlink(missing_ok=True)  # a run that fails must not leave an older verdict

    flags = flags_of(prompts, probes, grader, lm_eval, tolerance, common)
    run = SavedRun(in_order(found, origin), given_base, common, circuits, has_origin=origin is not None)
    with common.running() as runtime:
        plan = run.plan(request, score, Path(out), runtime)
        tokens = " ".join(probe.settings["token_fingerprint"] for probe in plan.tracker.probes.values())
        recorder = Recorder(
            plan.tracker,
            folder,
            suite=plan.suite,
            task=plan.task,
            settings={**settings, "token_fingerprint": tokens, **score.settings, **plan.settings},
            made={"model": run.first.name, "checkpoints": names, **plan.made, "flags": list(map(list, flags))},
            rules=replace(rules, unjudged=plan.unjudged),
            announce=ALARMS,
            is_training=False,
        )
        with recorder:
            watched = (in_order(listing, origin) for listing in chain([found], later_listings))
            measured = watch_run(recorder, run, watched, follow)
            if locate:
                locate_last(recorder, run, request.task)
    return _finished(recorder.history, fail_on, unmeasured_newest(names, measured) if follow and fail_on else None)


def _finished(history: History, fail_on: str | None, unmeasured: str | None) -> History:
    write_text(history.folder / markdown.FILE, markdown.as_markdown(history.passed, history.diff, history.causes))
    if fail_on:
        _require_passed(history, fail_on, unmeasured)
    return history


def _require_passed(history: History, fail_on: str, unmeasured: str | None) -> None:
    """Raise `HarmError` if the run ends worse or unmeasured. One that cannot be judged is bad input."""
    if fail_on == "changed" and history.diff.replies and history.diff.replies.has_moved:
        raise HarmError(history)
    if history.diff.worse or history.failing or (history.judged and history.judged[-1].missing):
        raise HarmError(history)
    if unmeasured:
        raise InputError(f"The run cannot be judged: following was stopped before {unmeasured} was measured.")
    if not history.passed:
        raise InputError(f"The run cannot be judged. {history.finding}")
