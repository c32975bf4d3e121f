"""Find the training rows that taught a fine-tune its faults."""

import os
import shutil
from collections.abc import Collection, Iterator, Mapping
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Unpack

import xxhash

from wirework.api.runs import run_folder
from wirework.assistant.blame.flaws import Flaw, Inspection
from wirework.assistant.blame.result import FILE, Blame, read_blame, write_blame
from wirework.assistant.blame.search import Search
from wirework.assistant.monitor.following import last_and_base
from wirework.assistant.plan import allowed
from wirework.assistant.saved_run import SavedRun
from wirework.assistant.tolerances import Criteria, tolerances
from wirework.assistant.watch import SCRATCH
from wirework.data.example import Example
from wirework.data.generated import TASKS
from wirework.data.kept import KeptFile
from wirework.data.load import Data, load_task
from wirework.data.numbered import NumberedRow, numbered_rows
from wirework.data.prompts import read_prompts
from wirework.errors import InputError, option
from wirework.inputs.declared import PathLike, SeriesOptions
from wirework.inputs.options import Options
from wirework.inputs.probe import short_hash
from wirework.inputs.task_rows import TaskRows
from wirework.model.change.weight_change import require_change
from wirework.model.load import precision_for
from wirework.model.saved import Saved

MOST_PROMPTS = 256


def blame(
    model: PathLike,
    *,
    task: Data,
    out: PathLike,
    base: PathLike | None = None,
    prompts: Data | None = None,
    allow: str | Collection[str] = (),
    tolerance: Mapping[str, float] | None = None,
    write_kept: PathLike | None = None,
    **options: Unpack[SeriesOptions],
) -> Blame:
    """Rank the training rows by how much each taught a fault, and flag those that stand out.

    Every row is read. A stopped run resumes, and under `torchrun` the processes share the rows.

    Args:
        model: A saved LoRA adapter or fine-tuned model. Of a run's folder, the last checkpoint is taken.
        task: The rows that it was tuned on.
        out: The folder for the result and the page.
        base: The model before training. By default it is the one that an adapter names.
        prompts: Prompts whose replies you dislike, with a better reply if you have one, and a `kind` for each fault.
            By default the faults are the abilities that got worse.
        allow: The abilities whose change was meant.
        tolerance: The least changes that are harm, as in `watch`.
        write_kept: A new file for the rows that are not flagged.
        **options: The common options, such as `seed` and `device`. Give the training's own limit as `max_tokens`.

    Returns:
        A `Blame`, with the file's plain flaws, and a ranking of the rows for each fault.

    Example:
        >>> sums = [{"prompt": f"{n} + 1 =", "answer": str(n + 1)} for n in range(16)]
        >>> len(ww.blame(adapter, task=sums, prompts=["2 + 2 ="], out="blamed").rows)
        16
    """
    common = replace(Options.of(options), needs_anatomy=False)
    common.require_default_graph("blame")
    if common.limit:
        raise InputError(f"blame reads every row, so that none can hide. Leave out {option('limit')}.")
    sizes = tolerances(tolerance, built_in=True)
    criteria = Criteria(sizes, allow=allowed(allow), divergence_is_harm="divergence" in (tolerance or {}))
    if isinstance(task, Iterator):  # it is read several times
        task = list(task)
    elif isinstance(task, str) and task in TASKS:
        task = load_task(task, seed=common.seed)
    sample = TaskRows.read(task, common)
    kept = None if write_kept is None else KeptFile(task, Path(write_kept), common.columns, common.encoding)
    if kept and kept.out.exists() and not Path(out, FILE).exists():
        raise InputError(f"{kept.out} exists, so it is left alone. Give another name.")
    disliked = [] if prompts is None else read_prompts(prompts, encoding=common.encoding)
    if len(disliked) > MOST_PROMPTS:
        raise InputError(f"{option('prompts')} takes a few prompts for each fault, and at most {MOST_PROMPTS} in all.")
    given_base = None if base is None else os.fspath(base)
    last, origin = last_and_base(model, given_base)
    tuned = Saved(last.name, given_base, common.tokenizer_name)
    require_change(tuned)
    # The limit on tokens is the training's, and says which rows were cut. The model is asked without it.
    whole = replace(common, dtype=precision_for(tuned, common.runtime.device, common.dtype), max_tokens=None)

    with common.running() as runtime:
        on_main, path = runtime.processes.on_main, Path(out)
        folder = run_folder("blame", path, runtime)
        rows = partial(numbered_rows, task, common.columns, common.encoding)
        inspection = Inspection(whole.encoder(tuned).tokenizer, common.max_tokens)
        flaws, count, fingerprint = on_main(lambda: _inspected(rows(), inspection))
        settings = {
            "model_fingerprint": last.stamp(),
            "base_fingerprint": origin.stamp(),
            "task": fingerprint,
            "prompts": short_hash(
                [(one.example.prompt, one.example.answers, one.example.wrong, one.kind) for one in disliked]
            ),
            **asdict(criteria),
            **{name: getattr(common, name) for name in ("seed", "chat", "bos", "max_tokens", "tokenizer_name")},
            "dtype": whole.dtype,
        }
        with folder.held(settings):
            if not on_main((path / FILE).exists):
                run = SavedRun([origin, last], given_base, replace(whole, distributed=False), circuits=False)
                search = Search(run, tuned, sample, disliked, criteria, options.get("chat"), path / SCRATCH)
                found = search.result(rows, count, runtime.resuming(folder.resume(settings)))
                folder.finish(replace(found, folder=path, flaws=flaws), write_blame)
                on_main(lambda: shutil.rmtree(path / SCRATCH, ignore_errors=True))
            result = on_main(lambda: read_blame(path))
        if kept:
            on_main(lambda: kept.write(result.flagged))
    return result


def _inspected(rows: Iterator[NumberedRow], inspection: Inspection) -> tuple[list[Flaw], int, str]:
    """Return the file's flaws, how many rows it has, and a hash of them."""
    digest, count = xxhash.xxh3_64(), 0
    for row in rows:
        inspection.see(row)
        if isinstance(row.content, Example):
            digest.update(repr((row.number, row.content.prompt, row.content.answers)).encode())
        elif isinstance(row.content, str):
            digest.update(repr((row.number, row.content)).encode())
        count += 1
    return inspection.flaws(), count, digest.hexdigest()
