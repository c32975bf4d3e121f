"""The checkpoints through which a model's skills are followed."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from wirework.errors import InputError, option
from wirework.inputs.options import Options
from wirework.model.checkpoints import Checkpoint, list_checkpoints, load_checkpoint
from wirework.model.load import Source, load_config, name_of
from wirework.papers.skill_paths.job_cache import JobCache


def checkpoints_of(
    model: Source, names: Sequence[str], base: str | None, common: Options, notes: list[str]
) -> list[Checkpoint]:
    """Return the base and then the checkpoints by step. One of another shape is refused before any weights load."""
    if not names:
        if base is not None:
            raise InputError(
                f"{option('base')} is where a series of checkpoints starts. Give them with {option('checkpoints')}."
            )
        return []
    found, unfinished = list_checkpoints(names)
    if not found:
        raise InputError(f"There is no whole checkpoint in {', '.join(names)}.")
    notes += [f"{name} is half-written, and was passed over." for name in unfinished]
    if base is not None:
        found = [Checkpoint(base, 0), *found]

    def shape(source: Source) -> tuple[int, ...]:
        config = load_config(source)
        return (
            config.num_hidden_layers,
            getattr(config, "num_attention_heads", 1),
            config.hidden_size,
            config.vocab_size,
        )

    for checkpoint in found:
        if checkpoint.base() is not None:
            continue  # an adapter has no shape of its own
        own = shape(checkpoint.folder(weights=False))
        if own != shape(model):
            raise InputError(
                f"{checkpoint.name} is no checkpoint of {name_of(model)}: its layers, heads, width and vocabulary "
                f"are {own}, not {shape(model)}."
            )
    return found


def checkpoint_caches(
    cache: JobCache, series: Sequence[Checkpoint], base: str | None, common: Options
) -> Iterator[tuple[str, int | None, JobCache]]:
    """Yield each checkpoint's name, step and cache. It is loaded on the model's device and in its precision."""
    device = common.runtime.device or str(cache.model.device)
    dtype = cache.identity["dtype"]
    for checkpoint in series:
        loaded = load_checkpoint(checkpoint, cache.encoder.tokenizer, base, device, dtype)
        model = common.checked(loaded)
        if model.graph != cache.model.graph:
            raise InputError(f"{checkpoint.name} has {model.graph}, and {cache.model.name} has {cache.model.graph}.")
        yield checkpoint.name, checkpoint.step, replace(cache, model=model)
