"""Read a model's anatomy where that can be done exactly, and otherwise go on without circuits."""

from wirework.engine.check import check
from wirework.errors import InputError
from wirework.inputs.options import Options
from wirework.model.anatomy import HookedModel
from wirework.model.language_model import LanguageModel
from wirework.model.plans import Plan
from wirework.runtime.failures import cause_of

GROSS_ERROR = 0.1
"""An error of the self-check that no choice of precision explains."""


def with_anatomy(
    model: LanguageModel, options: Options, circuits: bool | None, may_be_patched: bool, traced: Plan | None = None
) -> tuple[LanguageModel, list[str]]:
    """Return the model with its anatomy if that can be read, and any note. If `circuits` is True, it must be.

    Even without circuits the anatomy is of use, since it lets texts share their beginnings. `traced` is what was found
    for this model before, where no family describes it: tracing and its self-check take far longer than loading.
    """
    try:
        found = options.checked(model, traced)
        if may_be_patched and found.has_known_family:
            require_exact(found)
    except InputError as error:
        return model, _going_without(error, options, circuits)
    return found, [] if circuits is False else found.notes


def _going_without(error: InputError, options: Options, circuits: bool | None) -> list[str]:
    """Return the note for going on without circuits, or raise the error if the user's options ask for them."""
    if circuits or options.family is not None or options.graph != Options.graph:
        raise error
    return [f"Everything but circuits is read. {error}"] if circuits is None else []


def require_exact(model: HookedModel) -> None:
    """Refuse a model whose layers are fused for speed: its modules stay in place, but are never called."""
    try:
        failed = [one.name for one in check(model, slopes=False).checks if one.error > max(one.tolerance, GROSS_ERROR)]
    except Exception as error:
        failed = [cause_of(error)]
    if failed:
        raise InputError(
            f"wirework cannot read {model.name} exactly, as when its layers are fused or patched (its self-check "
            f"failed: {failed[0]}). For circuits, use `wirework watch` on its checkpoints."
        )
