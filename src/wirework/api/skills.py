"""Find skills' paths."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from random import Random
from typing import Any, Unpack

from wirework.api.runs import run_folder
from wirework.circuit.groups import KINDS
from wirework.data.published import KNOWN_COLUMNS
from wirework.data.tokens import Encoder, Tokens
from wirework.discovery.settings import MethodName
from wirework.engine.diagnostics import poor_ranking
from wirework.errors import InputError, choose, option
from wirework.inputs.declared import PathLike, SeriesOptions
from wirework.inputs.options import Options
from wirework.inputs.probe import versions
from wirework.model.load import Source, load_config, name_of, origin_of
from wirework.model.saved import Saved
from wirework.paths.backgrounds import BACKGROUNDS
from wirework.paths.checkpoints import checkpoint_caches, checkpoints_of
from wirework.paths.job_cache import JobCache
from wirework.paths.mediation import LENGTH, THRESHOLD, require_sound
from wirework.paths.pruning import SHARE, Pruner
from wirework.paths.result import Skills
from wirework.paths.samples import GROUP, SampleSource
from wirework.paths.screening import SampleCounts, candidates
from wirework.paths.skills import Named, choose_skills
from wirework.paths.skills.custom import COLUMNS
from wirework.paths.stored import write_skills
from wirework.paths.study import Design, study
from wirework.runtime.run_folder import RunFolder

SAMPLES, HELD_OUT, ORDINARY_TOKENS = 100, 50, 12


def skills(
    model: Source,
    skills: Named,
    *,
    method: MethodName | Sequence[MethodName] = "eap",
    share: float = SHARE,
    background: str | Sequence[str] = "own",
    threshold: float = THRESHOLD,
    length: int = LENGTH,
    held_out: int = HELD_OUT,
    null: bool = True,
    keep_wrong: bool = False,
    builds_on: str | Sequence[str] = (),
    mix: str | None = None,
    ordinary: Any = None,
    checkpoints: PathLike | Sequence[PathLike] = (),
    base: PathLike | None = None,
    out: PathLike | None = None,
    **options: Unpack[SeriesOptions],
) -> Skills:
    """Each skill's paths, validated on held-out samples. `limit` is the number of samples a skill, 100 by default.

    Of several methods or backgrounds, the first is used and the others are compared with it. With `out`, every
    circuit is kept there, so the same call resumes, and one with another threshold or analysis prunes only what is new.
    """
    common, chosen = Options.of(options), choose_skills(skills, _listed(builds_on))
    wanted = SampleCounts(SAMPLES if common.limit is None else common.limit, held_out, null, keep_wrong)
    pruners = {written: Pruner.of(written, share) for written in _listed(method)}
    design = Design(wanted, pruners, _listed(background), threshold, length, mix)
    _require_sense(design, chosen, common)
    base = None if base is None else os.fspath(base)
    if base and isinstance(model, str | os.PathLike) and Saved.of(model).needs_base:
        model, base = Saved(os.fspath(model), base), base if _listed(checkpoints) else None
    fitted = common.encoder(model)
    encoder = Encoder(fitted.tokenizer, 2**31, common.bos)
    notes = common.notes(model, fitted.tokenizer)
    by_gradient = any(pruner.method in ("eap", "eap-ig", "scrubbing") for pruner in pruners.values())
    if by_gradient and not KINDS[common.graph].gradients_rank_well:
        notes.append(poor_ranking())
    series = checkpoints_of(model, _listed(checkpoints), base, common, notes)

    def source(name: str, data: Any, notes: list[str]) -> SampleSource:
        # The sub-skills of one task draw the same rows, and so share the circuits of the texts they have in common.
        random = Random(f"{'ioi' if name.startswith('ioi-') else name} {common.seed}")
        return SampleSource(name, data, encoder, fitted.max_tokens, random, common.columns or {}, notes)

    pools = {name: candidates(skill, source(name, data, notes), wanted) for name, (skill, data) in chosen.items()}
    if len(encoder.tokenizer) > (known := load_config(model, common.family).vocab_size):
        for sample in (sample for pool in pools.values() for sample in pool.samples):
            if max(map(max, (sample.original, sample.background, *sample.answers))) >= known:
                raise InputError(f"{sample.where}: the tokenizer gives a token beyond the model's {known}.")
    if ordinary is None:
        corpora = [chosen[name][1] for name in ("previous-token", "induction") if name in chosen]
        ordinary = next((corpus for corpus in corpora if corpus is not None), None)
    plain = _ordinary(source("ordinary text", ordinary, []), held_out)
    settings = {
        "model": name_of(model),
        "skills": {name: pool.source for name, pool in pools.items()},
        "data_fingerprint": {name: pool.fingerprint(wanted.samples) for name, pool in pools.items()},
        "graph": common.graph,
        "method": next(iter(pruners)),
        "share": share,
        "background": design.backgrounds[0],
        "limit": wanted.samples,
        "keep_wrong": keep_wrong,
        "seed": common.seed,
        "bos": bool(encoder.start),
        "max_tokens": fitted.max_tokens,
    }
    with common.running() as runtime:
        folder = run_folder("skills", out, runtime)
        # A changed setting says more than the hash that it changes, so that is looked at last.
        folder.check({name: value for name, value in settings.items() if name != "data_fingerprint"})
        folder.check(settings)
        runtime.announce(notes)
        cache = JobCache(common.model(model, encoder.tokenizer), encoder, common.seed, folder.path, runtime)
        settings |= cache.identity
        made = {**settings, "threshold": threshold, "length": length, "held_out": held_out, "notes": notes}
        made |= {**origin_of(cache.model.module), "versions": versions()}
        with _held(folder, settings):
            result = study(cache, design, pools, plain, checkpoint_caches(cache, series, base, common), made)
            folder.finish(result, write_skills)
    runtime.announce(result.notes[len(notes) :])
    return result


def _listed(given: PathLike | Sequence[PathLike]) -> list[str]:
    items: Sequence[PathLike] = [given] if isinstance(given, str | os.PathLike) else given
    return list(dict.fromkeys(os.fspath(item) for item in items))


def _require_sense(design: Design, chosen: Mapping[str, Any], common: Options) -> None:
    require_sound(design.threshold, design.length)
    if not (design.pruners and design.backgrounds):
        raise InputError("Give at least one method and one background.")
    for kind in design.backgrounds:
        choose(BACKGROUNDS, kind, "background")
    for name, count, least in [("limit", design.wanted.samples, GROUP), ("held_out", design.wanted.held_out, 0)]:
        if count < least or count % GROUP:
            raise InputError(
                f"Samples come in groups of {GROUP}, so {option(name)} cannot be {count}. Try {GROUP} or 100."
            )
    if design.mix is not None and (design.mix not in chosen or len(chosen) < 2):
        raise InputError(f"{option('mix')} takes one of the run's skills ({', '.join(chosen)}) to mix into the others.")
    for ours in common.columns or ():
        choose(dict.fromkeys(["text", *COLUMNS, *sorted(KNOWN_COLUMNS), *"abcd"]), ours, "column")
    if common.chat:
        raise InputError("Skills are read at a text's last token, which a chat template would hide. Leave out chat.")


def _ordinary(source: SampleSource, count: int) -> list[Tokens]:
    """The first few tokens of passages."""
    size = min(ORDINARY_TOKENS, source.max_tokens - len(source.encoder.start))
    texts = list(dict.fromkeys(source.encoder.start + x[:size] for x in source.passages if x)) if count else []
    return texts[:count]


@contextmanager
def _held(folder: RunFolder, settings: dict[str, Any]) -> Iterator[None]:
    """A run that is refused before its first circuit lets go of the folder, so that the advice can be followed."""
    with folder.held(settings):
        try:
            yield
        except InputError:
            if folder.path and folder.processes.is_main and not (folder.path / "circuits").exists():
                shutil.rmtree(folder.path / "passes", ignore_errors=True)
                (folder.path / "run.json").unlink()
            raise
