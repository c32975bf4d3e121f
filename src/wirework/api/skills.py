"""Find skills' paths."""

import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from random import Random
from typing import Any

from wirework.api.stored import PathLike
from wirework.data.published import KNOWN_COLUMNS
from wirework.data.tokens import Encoder, Tokens
from wirework.engine.options import Options
from wirework.engine.probe import versions
from wirework.errors import InputError, choose, warn
from wirework.model.load import Source, load_config, name_of, origin_of
from wirework.model.saved import Saved
from wirework.paths.backgrounds import BACKGROUNDS
from wirework.paths.checkpoints import checkpoint_labs, checkpoints_of
from wirework.paths.lab import Lab
from wirework.paths.mediation import LENGTH, THRESHOLD, require_sound
from wirework.paths.pruning import SHARE, Pruner
from wirework.paths.result import Skills
from wirework.paths.samples import GROUP, Supply
from wirework.paths.screening import Wanted, candidates
from wirework.paths.skills import Named, choose_skills
from wirework.paths.skills.custom import COLUMNS
from wirework.paths.stored import write_skills
from wirework.paths.study import Design, study
from wirework.progress import bars
from wirework.store.run import PAGE, open_run, require_free

SAMPLES, HELD_OUT, ORDINARY_TOKENS = 100, 50, 12


def skills(
    model: Source,
    skills: Named,
    *,
    method: str | Sequence[str] = "eap",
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
    **options: Any,
) -> Skills:
    """Each skill's paths, validated on held-out samples. `limit` is the number of samples a skill, 100 by default.

    Of several methods or backgrounds, the first is used and the others are compared with it. With `out`, every
    circuit is kept there, so the same call resumes, and one with another threshold or analysis prunes only what is new.
    """
    common, chosen = Options.of(options), choose_skills(skills, _listed(builds_on))
    wanted = Wanted(SAMPLES if common.limit is None else common.limit, held_out, null, keep_wrong)
    pruners = {written: Pruner.of(written, share) for written in _listed(method)}
    design = Design(wanted, pruners, _listed(background), threshold, length, mix)
    _require_sense(design, chosen, common)
    base = None if base is None else os.fspath(base)
    if base and isinstance(model, str | os.PathLike) and Saved.of(model).needs_base:
        model, base = Saved(os.fspath(model), base), base if _listed(checkpoints) else None
    fitted = common.encoder(model)
    encoder = Encoder(fitted.tokenizer, 2**31, common.bos)
    notes = common.notes(model, fitted.tokenizer)
    if common.graph == "paper" and any(x.method in ("eap", "eap-ig", "scrubbing") for x in pruners.values()):
        notes.append("Gradients rank the paper split's edges poorly. Use --method acdc, or --graph gated.")
    series = checkpoints_of(model, _listed(checkpoints), base, common, notes)

    def source(name: str, data: Any, notes: list[str]) -> Supply:
        # The sub-skills of one task draw the same rows, and so share the circuits of the texts they have in common.
        random = Random(f"{'ioi' if name.startswith('ioi-') else name} {common.seed}")
        return Supply(name, data, encoder, fitted.max_tokens, random, common.columns or {}, notes)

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
    team, folder = common.team(), None if out is None else Path(out)
    if folder:
        plainly = {name: value for name, value in settings.items() if name != "data_fingerprint"}
        team.lead(lambda: require_free(folder, "skills", plainly))  # a changed setting says more than a hash
        team.lead(lambda: require_free(folder, "skills", settings))
    for note in notes if team.leads else ():
        warn(note)
    with ExitStack() as stack:
        progress = stack.enter_context(bars(common.progress and team.leads))
        lab = Lab(
            common.model(model, encoder.tokenizer), encoder, common.seed, common.batch_tokens, folder, progress, team
        )
        settings |= lab.identity
        if folder:
            team.lead(lambda: stack.enter_context(_held(folder, settings)))
        made = {**settings, "threshold": threshold, "length": length, "held_out": held_out, "notes": notes}
        made |= {**origin_of(lab.model.module), "versions": versions()}
        result = study(lab, design, pools, plain, checkpoint_labs(lab, series, base, common), made)
        if folder:
            team.lead(lambda: _store(result, folder))
    for note in result.notes[len(notes) :] if team.leads else ():
        warn(note)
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
    for flag, count, least in [("--limit", design.wanted.samples, GROUP), ("--held-out", design.wanted.held_out, 0)]:
        if count < least or count % GROUP:
            raise InputError(f"Samples come in groups of {GROUP}, so {flag} cannot be {count}. Try {GROUP} or 100.")
    if design.mix is not None and (design.mix not in chosen or len(chosen) < 2):
        raise InputError(f"--mix takes one of the run's skills ({', '.join(chosen)}) to mix into the others.")
    for ours in common.columns or ():
        choose(dict.fromkeys(["text", *COLUMNS, *sorted(KNOWN_COLUMNS), *"abcd"]), ours, "column")
    if common.chat:
        raise InputError("Skills are read at a text's last token, which a chat template would hide. Leave out chat.")


def _ordinary(source: Supply, count: int) -> list[Tokens]:
    """The first few tokens of passages."""
    size = min(ORDINARY_TOKENS, source.max_tokens - len(source.encoder.start))
    texts = list(dict.fromkeys(source.encoder.start + x[:size] for x in source.passages if x)) if count else []
    return texts[:count]


@contextmanager
def _held(folder: Path, settings: dict[str, Any]) -> Iterator[None]:
    """A run that is refused before its first circuit lets go of the folder, so that the advice can be followed."""
    with open_run(folder, "skills", settings):
        try:
            yield
        except InputError:
            if not (folder / "circuits").exists():
                shutil.rmtree(folder / "passes", ignore_errors=True)
                (folder / "run.json").unlink()
            raise


def _store(result: Skills, folder: Path) -> None:
    from wirework.api.reports import report  # matplotlib is slow to import

    write_skills(result, folder)
    report(result, out=folder / PAGE)
