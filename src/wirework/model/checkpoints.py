"""The saved states of one training run: folders, LoRA adapters or hub revisions."""

import os
import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import huggingface_hub

from wirework.errors import InputError, warn
from wirework.model import fingerprint
from wirework.model.language_model import LanguageModel
from wirework.model.load import load_config, load_language_model
from wirework.model.quantisation import quantisation_of
from wirework.model.saved import ADAPTER, HUB_NAME, MLX_WEIGHTS, Saved, fetch, is_whole, read_stated, unserved
from wirework.model.steps import phase_in, step_in
from wirework.model.tokenizer import NoTokenizerError, differences, saved_tokenizer
from wirework.text import listed

SETTLE_SECONDS = 2
_ENDING = re.compile(r"(?<![a-z])(final|best|last|latest)(?![a-z])", re.IGNORECASE)

_BARE_STEP = re.compile(r"(tmp[-_.]?)?(checkpoint|ckpt|global_step|step|iter|epoch)[-_=]?\d+", re.IGNORECASE)
_WEIGHT_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".ckpt", ".distcp", ".gguf", ".npz", ".index.json")


@dataclass(frozen=True)
class Checkpoint:
    name: str
    """A folder, or a hub name with an optional `@revision`."""
    step: int | None = None
    quantisation: str | None = None
    """For the base of an adapter that was trained on quantised weights: how it is quantised. See `Saved`."""

    def folder(self, weights: bool = True) -> Path:
        """Return the folder that holds its files, fetching them if need be."""
        return fetch(self.name, weights)

    @property
    def run(self) -> str:
        """What it shares with the other checkpoints of its run: their folder, or their repository."""
        folder = Path(self.name).resolve()
        if not folder.is_dir():
            return self.name.partition("@")[0]
        if step_in(folder.name) is None:
            return str(folder)
        return str(folder.parent)

    @property
    def ends_run(self) -> bool:
        """Whether a Trainer saved it at its last step."""
        state = read_stated(Path(self.name) / "trainer_state.json")
        return self.step is not None and self.step == state.get("max_steps")

    def stamp(self) -> str:
        """Return what changes whenever the model does. Compare two with `store.earlier.same_weights`."""
        if Path(self.name).is_dir():
            return fingerprint.of_folder(Path(self.name), self.quantisation)
        return fingerprint.on_hub(self.name, self.quantisation)

    def origin(self, base: str, step: int = 0) -> "Checkpoint":
        """Return its base as the run began from it. That is quantised if the run was, so only the training differs."""
        return Checkpoint(base, step, quantisation_of(Saved(self.name)))

    def base(self) -> str | None:
        """Return the model that an adapter says it was trained on, which may be empty. None if it needs no base."""
        saved = Saved(self.name)
        return (saved.base_name or "") if saved.needs_base else None

    def on(self, base: str | None) -> Saved:
        """Return it as a model to load, in a run that began from `base`."""
        is_base = base is not None and Path(base).resolve() == Path(self.name).resolve()
        return Saved(self.name, None if is_base else base, quantisation=self.quantisation)


def list_checkpoints(names: Sequence[str], settled: bool = False) -> tuple[list[Checkpoint], list[str]]:
    """Return the whole checkpoints in step order, and the names of those that are half-written or cannot be read.

    A name is a checkpoint, a folder of them, or a hub name whose `@revision` may hold `*`.
    With `settled`, one that changed a moment ago counts as half-written too.
    """
    found: dict[str, Checkpoint] = {}
    unfinished = []
    for name in names:
        if not Path(name).is_dir():
            found |= {checkpoint.name: checkpoint for checkpoint in _on_hub(name)}
            continue
        inside, endings = _checkpoints_in(Path(name), names)
        folders = inside + endings
        if _is_model(Path(name)) or _is_bare_checkpoint(Path(name), inside):  # a run may hold its final model too
            folders.append(Path(name))
        for folder in folders:
            if not is_whole(folder) or (settled and _is_changing(folder)):
                unfinished.append(str(folder))
                continue
            step = read_stated(folder / "trainer_state.json").get("global_step")
            if folder in endings:  # its state may be a copy of a numbered checkpoint's
                step = None
            elif type(step) is not int:
                names_the_run = bool(inside) and folder == Path(name)
                step = None if names_the_run else step_in(folder.resolve().name)
            found[str(folder.resolve())] = Checkpoint(str(folder), step)
    checkpoints = _counted_on(list(found.values()))
    # Those without a step keep the order they were given in, after the others.
    checkpoints.sort(key=lambda checkpoint: (checkpoint.step is None, checkpoint.step or 0))
    return checkpoints, unfinished


def load_checkpoint(
    checkpoint: Checkpoint, tokenizer: Any, base: str | None = None, device: str | None = None, dtype: str | None = None
) -> LanguageModel:
    """Load a checkpoint for a job that gives them all the same tokens. Those must mean the same to each."""
    with suppress(NoTokenizerError):
        own = saved_tokenizer(Saved(checkpoint.name), inherit=False)
        numbers = own.get_vocab()
        if any(numbers.get(token, number) != number for token, number in tokenizer.get_vocab().items()):
            raise InputError(
                f"{checkpoint.name} numbers its tokens otherwise than the first model, so they cannot be given the "
                "same ones. Run this job on it by itself."
            )
        if found := differences(own, tokenizer):
            warn(f"{checkpoint.name} is read with the first model's tokenizer, though its own has {listed(found)}.")
    return load_language_model(checkpoint.on(base), tokenizer, device, dtype)


def architecture(saved: Saved) -> str:
    """Describe a saved model's family and shape in words."""
    config = load_config(saved)
    heads = f", {config.num_attention_heads} heads" if hasattr(config, "num_attention_heads") else ""
    return f"a {config.model_type} of {config.num_hidden_layers} layers{heads} and width {config.hidden_size}"


def _checkpoints_in(run: Path, named: Sequence[str]) -> tuple[list[Path], list[Path]]:
    """Return a run's numbered checkpoints, and its final or best models. Any other model in it gets a warning."""
    numbered, endings = [], []
    optimiser_state = _deepspeed_state(run)
    for path in _folders_in(run):
        if step_in(path.name) is not None:
            if path.name != optimiser_state and _looks_like_checkpoint(path):
                numbered.append(path)
        elif _ENDING.search(path.name) and (_is_model(path) or _holds_weights(path)):
            endings.append(path)
        elif _is_model(path) and not any(Path(name).resolve() == path.resolve() for name in named):
            warn(f"{path} has no step in its name, and is left out. If it is a checkpoint of this run, name it too.")
    return numbered, endings


def _counted_on(found: list[Checkpoint]) -> list[Checkpoint]:
    """Where a later stage or epoch starts its steps again, count them on from the last step before it."""
    phases: dict[tuple[int, int], list[tuple[int, str]]] = {}
    for checkpoint in found:
        phase = phase_in(Path(checkpoint.name.rpartition("@")[2]).name)
        if phase is not None and checkpoint.step is not None:
            phases.setdefault(phase, []).append((checkpoint.step, checkpoint.name))
    steps: dict[str, int] = {}
    offset = 0
    last = -1
    for _, own in sorted(phases.items()):
        first, name = min(own)
        if first + offset <= last:
            offset = last if first else last + 1
            warn(f"The steps start again at {name}, so they are counted on from {offset:,}.")
        steps |= {name: step + offset for step, name in own}
        last = max(own)[0] + offset
    return [replace(checkpoint, step=steps.get(checkpoint.name, checkpoint.step)) for checkpoint in found]


def _on_hub(name: str) -> list[Checkpoint]:
    repository, _, revision = name.partition("@")
    local = Path(repository.split("/")[0]).exists() or re.search(r"checkpoint-\d+$", repository)
    if local or not re.fullmatch(HUB_NAME, repository):
        raise InputError(f"{name} is not a folder. Give a checkpoint's folder, a folder of them, or a hub name.")
    if not revision:
        return [Checkpoint(repository)]
    revisions = [revision]
    if set(revision) & set("*?["):
        try:
            references = huggingface_hub.list_repo_refs(repository)
        except (OSError, ValueError) as error:
            raise InputError(unserved(repository, error)) from error
        revisions = [ref.name for ref in (*references.branches, *references.tags) if fnmatchcase(ref.name, revision)]
        if not revisions:
            raise InputError(f"{repository} has no revision like {revision}.")
    return [Checkpoint(f"{repository}@{revision}", step_in(revision)) for revision in revisions]


def _folders_in(run: Path) -> list[Path]:
    """Return a run's folders, and its links that lead nowhere, as one to a disk that is not mounted would."""
    try:
        paths = [path for path in sorted(run.iterdir()) if not path.name.startswith(".")]
    except OSError as error:
        raise InputError(f"Cannot read {run}: {error.strerror}.") from error
    return [path for path in paths if os.path.isdir(path) or not os.path.exists(path)]  # noqa: PTH110, PTH112


def _deepspeed_state(folder: Path) -> str | None:
    """Return the name of the folder in which DeepSpeed keeps its state beside a model, as `global_step500`."""
    if _is_model(folder) and (folder / "latest").is_file():
        return (folder / "latest").read_text(encoding="utf-8", errors="replace").strip()
    return None


def _is_model(folder: Path) -> bool:
    return any(os.path.lexists(folder / name) for name in ("config.json", ADAPTER))


def _looks_like_checkpoint(folder: Path) -> bool:
    """Return whether a folder with a step in its name was meant to hold a model, rather than logs or samples."""
    if folder.name.startswith("checkpoint-") or _is_model(folder) or _holds_weights(folder):
        return True
    is_empty = not os.access(folder, os.R_OK | os.X_OK) or not any(folder.iterdir())
    return is_empty and bool(_BARE_STEP.fullmatch(folder.name))


def _is_bare_checkpoint(folder: Path, inside: Sequence[Path]) -> bool:
    """Return whether a folder that was named is a checkpoint, or holds a final model, whose config is not there."""
    if any(folder.glob("*model*.safetensors")) or any(folder.glob("*_model*.bin")):
        return True
    return not inside and bool(_BARE_STEP.fullmatch(folder.resolve().name))


def _holds_weights(folder: Path) -> bool:
    """Return whether weights lie anywhere in it, in any trainer's layout."""
    return any(name.endswith(_WEIGHT_SUFFIXES) for _, _, names in os.walk(folder) for name in names)


def _is_changing(folder: Path) -> bool:
    """Return whether its weights changed a moment ago. A copy can have its full length before its content."""
    try:
        files = [*folder.glob("*model*"), *folder.glob(MLX_WEIGHTS)]
        return any(0 <= time.time() - file.stat().st_mtime < SETTLE_SECONDS for file in files)
    except OSError:
        return True
