"""Find a loaded model's anatomy: from its family if it has one, and otherwise the finest that passes the self-check."""

from wirework.engine.check import first_failure
from wirework.errors import InputError, option
from wirework.model.anatomy import HookedModel
from wirework.model.families import FAMILIES, Family
from wirework.model.foreign import is_out_of_memory
from wirework.model.language_model import LanguageModel
from wirework.model.plans import Plan
from wirework.model.tracing.proposals import proposals
from wirework.model.weights import require_gradients_pass, require_readable, require_whole

MISFITS = (AttributeError, TypeError, ValueError, LookupError, RuntimeError, AssertionError, ArithmeticError)
"""What a model raises when it is hooked in the wrong places."""


def read_anatomy(model: LanguageModel, family: Family | Plan | None = None, graph: str = "heads") -> HookedModel:
    require_whole(model)
    require_gradients_pass(model)
    family = family or FAMILIES.get(model.module.config.model_type)
    found = HookedModel(model.module, model.tokenizer, model.name, family or _traced(model).plan, graph)
    require_readable(found)
    return found


def _traced(model: LanguageModel) -> HookedModel:
    try:
        plans = list(proposals(model))
    except MISFITS as error:
        raise _refusal(model, error) from error
    for plan in plans:
        try:
            found = HookedModel(model.module, model.tokenizer, model.name, plan)
            failure = first_failure(found)
        except MISFITS as error:
            refusal = _refusal(model, error)
            continue
        if failure is None:
            return found
        refusal = _refusal(model, InputError(f'the self-check "{failure.name}" fails'))
    raise refusal


def _refusal(model: LanguageModel, error: Exception) -> InputError:
    if is_out_of_memory(error):  # which must not pass for a reason to read the model more coarsely
        raise error
    cause = str(error).partition("\n")[0][:200].rstrip(".") or type(error).__name__
    return InputError(
        f"wirework cannot work out the anatomy of {model.name}, of the {model.module.config.model_type!r} family: "
        f"{cause}. If you know where its parts are, describe them with {option('family')}, and run `check`."
    )
