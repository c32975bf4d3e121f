"""The table of methods. A method is a function of a `Search` and its own settings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from wirework.circuit.circuit import RANKINGS, Circuit
from wirework.data.example import Task
from wirework.discovery.acdc import acdc
from wirework.discovery.discogp import discogp
from wirework.discovery.eap import eap, eap_ig, refuse_zero_gradient
from wirework.discovery.edge_pruning import edge_pruning
from wirework.discovery.refine import refine
from wirework.discovery.scrubbing import refuse_kl, require_agreeing, scrubbing
from wirework.discovery.search import Search
from wirework.discovery.settings import MethodSettings
from wirework.discovery.top_token import top_token
from wirework.engine.metrics import Metric
from wirework.engine.patch import ABLATIONS
from wirework.errors import InputError, choose, option
from wirework.inputs.declared import require_valid, settings_of


@dataclass(frozen=True)
class Method:
    name: str
    function: Callable[..., Circuit]
    metric: str
    """The metric used when none is named."""
    shared: bool = True
    """Whether several processes can share its work."""
    contrast_metric: str | None = None
    """The metric used in place of `metric` where every row has a wrong answer."""
    rows: int | None = None
    """How many rows of a built-in task it takes without a limit, if not the usual number."""
    by_gradient: bool = False
    """Whether it ranks edges by attribution, which is a poor guide on some graphs."""
    diagnoses_itself: bool = False
    """Whether its own pass shows a task that the model cannot do, so that `find` need not look first."""
    check_metric: Callable[[Metric], None] | None = None
    """Refuses a metric that it cannot use."""
    check_rows: Callable[[Task, Mapping[str, Any], int], None] | None = None
    """Refuses rows that it cannot use under these settings and this seed, before any weights load."""
    recipe: int | None = None
    """A number that goes up when the method changes, so that a search which was stopped before that starts over."""

    @property
    def identity(self) -> dict[str, Any]:
        """What a stopped search must have been begun with, to be resumed."""
        return {"method": self.name} if self.recipe is None else {"method": self.name, "recipe": self.recipe}

    @property
    def defaults(self) -> dict[str, Any]:
        """The settings that its function takes, with their defaults."""
        _search, *parameters = inspect.signature(self.function).parameters.values()
        return {parameter.name: parameter.default for parameter in parameters}

    def settings(self, given: Mapping[str, Any], metric: Metric) -> dict[str, Any]:
        """Return the method's settings in full, once those given are known to apply and to make sense."""
        if unknown := sorted(given.keys() - self.defaults.keys()):
            raise InputError(f"{self.name} does not take {unknown[0]}. It takes: {', '.join(self.defaults)}.")
        require_valid(MethodSettings, given)
        settings = self.defaults | dict(given)
        if "faithfulness" in given and ("edges" in given or given["faithfulness"] > 1):
            raise InputError(f"Give either {option('edges')}, or a {option('faithfulness')} of at most 1.")
        if given.get("greedy") and not gives_size(given):
            raise InputError(
                f"{option('greedy')} needs {option('edges')} or {option('faithfulness')}, to know when to stop."
            )
        choose(RANKINGS, settings.get("rank", "magnitude"), "ranking")
        choose(ABLATIONS, settings.get("ablation", "zero"), "ablation")
        if self.check_metric:
            self.check_metric(metric)
        return settings

    def __call__(self, search: Search, settings: Mapping[str, Any]) -> Circuit:
        circuit = self.function(search, **settings)
        stated = {name: value for name, value in settings.items() if value is not None}
        return replace(circuit, made={**circuit.made, "method": self.name, **stated})


def gives_size(given: Mapping[str, Any]) -> bool:
    """Return whether these settings say how many edges to keep."""
    return "edges" in given or "faithfulness" in given


METHODS = {
    method.name: method
    for method in (
        Method("eap", eap, "nll", by_gradient=True, diagnoses_itself=True, check_metric=refuse_zero_gradient),
        Method("eap-ig", eap_ig, "nll", by_gradient=True, diagnoses_itself=True),
        Method("refine", refine, "kl", shared=False, diagnoses_itself=True),
        Method("acdc", acdc, "kl", shared=False),
        Method("edge-pruning", edge_pruning, "kl", shared=False),
        Method("discogp", discogp, "nll", shared=False, contrast_metric="logit-diff", rows=512, recipe=2),
        Method("scrubbing", scrubbing, "nll", by_gradient=True, check_metric=refuse_kl, check_rows=require_agreeing),
        Method("top-token", top_token, "nll", shared=False),
    )
}
SETTINGS = settings_of(MethodSettings)
