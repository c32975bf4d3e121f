"""Find skills' paths."""

import math
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from random import Random
from typing import Any, Literal, TypeVar, Unpack

from wirework.api.runs import run_folder
from wirework.circuit.groups import KINDS
from wirework.data.published import KNOWN_COLUMNS
from wirework.data.tokens import Encoder, Tokens
from wirework.discovery.methods import METHODS
from wirework.discovery.settings import MethodName
from wirework.engine.diagnostics import poor_ranking
from wirework.errors import InputError, choose, option
from wirework.inputs.declared import PathLike, SeriesOptions, Setting
from wirework.inputs.options import Options
from wirework.inputs.probe import versions
from wirework.model.load import Source, load_config, name_of, origin_of
from wirework.model.saved import Saved
from wirework.papers.skill_paths.backgrounds import BACKGROUNDS
from wirework.papers.skill_paths.checkpoints import checkpoint_caches, checkpoints_of
from wirework.papers.skill_paths.clustering import fewest_groups
from wirework.papers.skill_paths.job_cache import JobCache
from wirework.papers.skill_paths.mediation import LENGTH, THRESHOLD, check_path_limits
from wirework.papers.skill_paths.pruning import Pruner
from wirework.papers.skill_paths.recipes import RECIPES
from wirework.papers.skill_paths.result import Skills
from wirework.papers.skill_paths.samples import GROUP, SampleSource
from wirework.papers.skill_paths.screening import Candidates, SampleCounts, candidates
from wirework.papers.skill_paths.skills import Named, Skill, choose_skills
from wirework.papers.skill_paths.skills.custom import COLUMNS
from wirework.papers.skill_paths.stored import write_skills
from wirework.papers.skill_paths.study import Design, study
from wirework.runtime.run_folder import RunFolder

SAMPLES, HELD_OUT, ORDINARY_TOKENS = 100, 50, 12
T = TypeVar("T")
NO_LIMIT = 2**31
"""A sample is never shortened, since that could cut the skill out of it."""


def skills(
    model: Source,
    skills: Named,
    *,
    recipe: Literal["default", "authors"] | str = "default",
    method: MethodName | Sequence[MethodName] | None = None,
    share: float | None = None,
    background: str | Sequence[str] | None = None,
    per_sample: bool | None = None,
    clusters: int | None = None,
    threshold: float = THRESHOLD,
    length: int = LENGTH,
    held_out: int = HELD_OUT,
    null: bool | None = None,
    keep_wrong: bool = False,
    builds_on: str | Sequence[str] = (),
    mix: str | None = None,
    ordinary: Any = None,
    checkpoints: PathLike | Sequence[PathLike] = (),
    base: PathLike | None = None,
    out: PathLike | None = None,
    **options: Unpack[SeriesOptions],
) -> Skills:
    """Find the paths that carry each skill, and validate them on held-out samples.

    Args:
        model: A model's name or folder, or a loaded `transformers` model.
        skills: `SKILL` or `SKILL=FILE`, a list of those, or a mapping from each skill to its data or None.
        recipe: The defaults of the next five, and of `null`, `graph` and `bos`. `authors` follows the paper's code.
        method: A pruning method, with any settings, as in `acdc:threshold=0.01`. Of several, the first is used and
            the others are compared with it.
        share: The share of the graph's edges in a circuit, for a method that takes a size.
        background: `own`, `continued` or `shuffled`. Of several, the first is used and the others are compared with it.
        per_sample: Whether each sample gets its own circuit, and not each group of ten.
        clusters: How many clusters to split the samples into. The one with the most paths is used, if it beats chance.
        threshold: A skill path's effect is above this share of the groups.
        length: The most edges in a path.
        held_out: How many samples of each skill to validate on. Zero skips validation.
        null: Whether to count the paths that are found by chance.
        keep_wrong: Whether to use the samples that the model gets wrong too.
        builds_on: `SKILL=SIMPLER`, or a list of those, to test that one skill builds on another.
        mix: A skill whose samples are mixed into the others', to compare their paths.
        ordinary: A corpus on which to measure the damage to ordinary text.
        checkpoints: Checkpoints, or a folder of them, to follow the paths through.
        base: The model before those checkpoints, and under any adapter.
        out: A folder for every circuit, the result and its page. With it, the same call resumes, and one with another
            threshold or analysis prunes only what is new.
        **options: The common options. Here `limit` is the number of samples of each skill, 100 by default.

    Returns:
        Each skill's paths, with the findings that follow from them.

    Example:
        >>> result = ww.skills(model, "previous-token", limit=10, held_out=0, null=False, share=0.3)
        >>> result["previous-token"].counts()["groups"]
        1
    """
    usual = choose(RECIPES, recipe, "recipe")
    common = Options.of({"graph": usual.graph, "bos": usual.bos, **options})
    share, per_sample = _given_or(share, usual.share), _given_or(per_sample, usual.per_sample)
    chosen = choose_skills(skills, _listed(builds_on))
    wanted = SampleCounts(common.limit or SAMPLES, held_out, _given_or(null, usual.null), keep_wrong)
    pruners = {written: Pruner.of(written, share) for written in _listed(_given_or(method, usual.method))}
    backgrounds = _listed(_given_or(background, usual.background))
    design = Design(
        wanted, pruners, backgrounds, threshold, length, mix, per_sample, _given_or(clusters, usual.clusters)
    )
    _check_design(design, chosen, common)

    checkpoint_names = _listed(checkpoints)
    model, base = _with_base(model, base, bool(checkpoint_names))
    fitted = common.encoder(model)
    encoder = Encoder(fitted.tokenizer, NO_LIMIT, common.bos)
    notes = common.notes(model, fitted.tokenizer)
    by_gradient = any(METHODS[pruner.method].by_gradient for pruner in pruners.values())
    if by_gradient and not KINDS[common.graph].gradients_rank_well:
        notes.append(poor_ranking())
    series = checkpoints_of(model, checkpoint_names, base, common, notes)

    source = partial(_sample_source, encoder, fitted.max_tokens, common)
    pools = {name: candidates(skill, source(name, data, notes), wanted) for name, (skill, data) in chosen.items()}
    _require_known_tokens(pools.values(), encoder, load_config(model).vocab_size)
    if ordinary is None:
        ordinary = _corpus_among(chosen)
    ordinary_texts = _ordinary_texts(source("ordinary text", ordinary, []), held_out)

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
    if per_sample:
        settings["per_sample"] = True
    with common.running() as runtime:
        folder = run_folder("skills", out, runtime)
        # A changed setting says more than the hash that it changes, so that is looked at last.
        folder.check({name: value for name, value in settings.items() if name != "data_fingerprint"})
        folder.check(settings)
        runtime.announce(notes)
        cache = JobCache(common.model(model, encoder.tokenizer), encoder, common.seed, folder.path, runtime)
        settings |= cache.identity
        made = {**settings, "threshold": threshold, "length": length, "held_out": held_out, "notes": notes}
        made |= {"clusters": design.clusters, **origin_of(cache.model.module), "versions": versions()}
        with _held(folder, settings):
            result = study(cache, design, pools, ordinary_texts, checkpoint_caches(cache, series, base, common), made)
            folder.finish(result, write_skills)
    runtime.announce(result.notes[len(notes) :])
    return result


def _given_or(given: T | None, usual: T) -> T:
    return usual if given is None else given


def _listed(given: PathLike | Sequence[PathLike]) -> list[str]:
    items: Sequence[PathLike] = [given] if isinstance(given, str | os.PathLike) else given
    return list(dict.fromkeys(os.fspath(item) for item in items))


def _check_design(design: Design, chosen: Mapping[str, Any], common: Options) -> None:
    check_path_limits(design.threshold, design.length)
    if not (design.pruners and design.backgrounds):
        raise InputError("Give at least one method and one background.")
    for kind in design.backgrounds:
        choose(BACKGROUNDS, kind, "background")
    for name, count, least in [("limit", design.wanted.samples, GROUP), ("held_out", design.wanted.held_out, 0)]:
        if count < least or count % GROUP:
            raise InputError(
                f"Samples come in groups of {GROUP}, so {option(name)} cannot be {count}. Try {GROUP} or 100."
            )
    Setting("", int, least=1).require_valid(option("clusters"), design.clusters)
    fewest = GROUP * math.ceil(fewest_groups(design.clusters) * design.group / GROUP)
    if design.clusters > 1 and design.wanted.samples < fewest:
        other_way = "" if design.per_sample else f" Or give {option('per_sample', True)}."
        raise InputError(f"It takes {option('limit', fewest)} to confirm {design.clusters} clusters.{other_way}")
    if design.mix is not None and (design.mix not in chosen or len(chosen) < 2):
        raise InputError(f"{option('mix')} takes one of the run's skills ({', '.join(chosen)}) to mix into the others.")
    for ours in common.columns or ():
        choose(dict.fromkeys(["text", *COLUMNS, *sorted(KNOWN_COLUMNS), *"abcd"]), ours, "column")
    if common.chat:
        raise InputError(
            f"Skills are read at a text's last token, which a chat template would hide. Leave out {option('chat')}."
        )


def _with_base(model: Source, base: PathLike | None, has_series: bool) -> tuple[Source, str | None]:
    """Put an adapter on `base`. Return the model, and the base again unless the adapter was its only use."""
    if base is None:
        return model, None
    base = os.fspath(base)
    if base and isinstance(model, str | os.PathLike) and Saved.of(model).needs_base:
        model = Saved(os.fspath(model), base)
        if not has_series:
            return model, None
    return model, base


def _sample_source(
    encoder: Encoder, max_tokens: int, common: Options, name: str, data: Any, notes: list[str]
) -> SampleSource:
    # The sub-skills of one task draw the same rows, and so share the circuits of the texts they have in common.
    task = "ioi" if name.startswith("ioi-") else name
    random = Random(f"{task} {common.seed}")
    return SampleSource(name, data, encoder, max_tokens, random, common.columns or {}, notes, common.encoding)


def _require_known_tokens(pools: Iterable[Candidates], encoder: Encoder, vocabulary: int) -> None:
    if len(encoder.tokenizer) <= vocabulary:
        return
    for pool in pools:
        for sample in pool.samples:
            if max(map(max, (sample.original, sample.background, *sample.answers))) >= vocabulary:
                raise InputError(f"{sample.where}: the tokenizer gives a token beyond the model's {vocabulary}.")


def _corpus_among(chosen: Mapping[str, tuple[Skill, Any]]) -> Any:
    """Return the data that was given for a skill that reads a corpus, or None."""
    for name, (_, data) in chosen.items():
        if name in ("previous-token", "induction") and data is not None:
            return data
    return None


def _ordinary_texts(source: SampleSource, count: int) -> list[Tokens]:
    """Return the first few tokens of `count` passages that differ in them."""
    if not count:
        return []
    start = source.encoder.start
    size = min(ORDINARY_TOKENS, source.max_tokens - len(start))
    texts = dict.fromkeys(start + passage[:size] for passage in source.passages if passage)
    return list(texts)[:count]


@contextmanager
def _held(folder: RunFolder, settings: dict[str, Any]) -> Iterator[None]:
    """Hold the folder. A run that is refused before its first circuit frees it, so that the advice can be followed."""
    with folder.held(settings):
        try:
            yield
        except InputError:
            if folder.path and folder.processes.is_main and not (folder.path / "circuits").exists():
                shutil.rmtree(folder.path / "passes", ignore_errors=True)
                (folder.path / "run.json").unlink()
            raise
