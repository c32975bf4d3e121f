"""How large a change must be to count as harm. Every fine-tune moves a model a little."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from math import isfinite
from numbers import Real

from wirework.errors import InputError, choose, option


@dataclass(frozen=True)
class Tolerances:
    accuracy: float = 0.05
    """The fall in a probe's accuracy: the paper's five points."""
    loss: float = 0.1
    """The rise in a probe's loss."""
    divergence: float = 0.3
    """The divergence on the reference's replies, in nats a token."""
    replies: float = 0.2
    """The rise in any one fault of plain text."""
    ability: float = 0.15
    """The fall in the share of an ability's replies that are sound."""


@dataclass(frozen=True)
class Criteria:
    """All that decides what a diff calls worse."""

    tolerance: Tolerances = field(default_factory=Tolerances)
    alpha: float = 0.05
    """The most often that anything is called worse by chance."""
    allow: tuple[str, ...] = ()
    """The abilities, and the causes, whose change was meant."""
    unjudged: tuple[str, ...] = ()
    """The probes that are there only to explain a verdict."""
    divergence_is_harm: bool = False
    """Whether an assistant is worse for having moved, as a plain model is."""


BUILT_IN = Tolerances(accuracy=0.2, loss=1)
"""For the default probes, whose loss moves with any change of style."""
OF_TASK = 0.02
"""How far a repair may lower the task's score."""


def tolerances(given: Mapping[str, float] | None, built_in: bool) -> Tolerances:
    """Return the user's tolerances, and for the rest the defaults of built-in probes or of named ones."""
    values = _checked(given, asdict(BUILT_IN))
    if "replies" in values:  # which is about an assistant's replies too
        values.setdefault("ability", values["replies"])
    return replace(BUILT_IN if built_in else Tolerances(), **values)


def repair_tolerances(given: Mapping[str, float] | None, built_in: bool) -> tuple[Tolerances, float]:
    """Return the tolerances by which a fine-tune is harmed, and that of the task."""
    values = _checked(given, {"task": OF_TASK, **asdict(BUILT_IN)})
    of_task = values.pop("task", OF_TASK)
    return tolerances(values, built_in), of_task


def _checked(given: Mapping[str, float] | None, known: Mapping[str, float]) -> dict[str, float]:
    if not isinstance(given, Mapping | None):
        raise InputError('tolerance takes a dict, such as {"divergence": 0.3}.')
    for name, value in (given or {}).items():
        choose(known, name, "tolerance")
        if not (isinstance(value, Real) and isfinite(value) and value >= 0):
            raise InputError(f"The {option('tolerance')} of {name} must be a number from 0 up, and is {value!r}.")
        if name in ("accuracy", "replies", "ability", "task") and value > 1:
            raise InputError(f"The {option('tolerance')} of {name} is a share, such as 0.1, and cannot be {value}.")
    return {name: float(value) for name, value in (given or {}).items()}
