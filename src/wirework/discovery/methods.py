"""The table of methods. A method is a function of a `Search` and its own settings."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from wirework.circuit.circuit import RANKINGS, Circuit
from wirework.discovery.acdc import acdc
from wirework.discovery.discogp import discogp, first_discogp
from wirework.discovery.eap import eap, eap_ig
from wirework.discovery.edge_pruning import edge_pruning
from wirework.discovery.scrubbing import scrubbing
from wirework.discovery.search import Search
from wirework.discovery.settings import MethodSettings
from wirework.engine.metrics import Metric
from wirework.engine.score import Score
from wirework.errors import InputError, choose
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
    first_release: "Method | None" = None
    """The method as release 0.1.0 had it, if that differs. It finishes the searches that it began."""

    @property
    def defaults(self) -> dict[str, Any]:
        return {p.name: p.default for p in list(inspect.signature(self.function).parameters.values())[1:]}

    def settings(self, given: Mapping[str, Any], metric: Metric) -> dict[str, Any]:
        """The method's settings in full, once those given are known to apply and to make sense."""
        if foreign := sorted(given.keys() - self.defaults.keys()):
            raise InputError(f"{self.name} does not take {foreign[0]}. It takes: {', '.join(self.defaults)}.")
        require_valid(MethodSettings, given)
        settings = self.defaults | dict(given)
        if "faithfulness" in given and ("edges" in given or given["faithfulness"] > 1):
            raise InputError("Give either edges, or a faithfulness of at most 1.")
        if given.get("greedy") and not given.keys() & {"edges", "faithfulness"}:
            raise InputError("greedy needs edges or faithfulness, to know when to stop.")
        choose(RANKINGS, settings.get("rank", "magnitude"), "ranking")
        if self.function is eap:
            Score.for_metric(metric, "eap")
        if self.function is scrubbing and metric.name == "kl":
            raise InputError("scrubbing scores other rows' prompts against this row's answer, which kl ignores.")
        return settings

    def __call__(self, search: Search, settings: Mapping[str, Any]) -> Circuit:
        circuit = self.function(search, **settings)
        stated = {name: value for name, value in settings.items() if value is not None}
        return replace(circuit, made={**circuit.made, "method": self.name, **stated})


METHODS = {
    method.name: method
    for method in (
        Method("eap", eap, "nll"),
        Method("eap-ig", eap_ig, "nll"),
        Method("acdc", acdc, "kl", shared=False),
        Method("edge-pruning", edge_pruning, "kl", shared=False),
        Method(
            "discogp",
            discogp,
            "nll",
            shared=False,
            contrast_metric="logit-diff",
            rows=512,
            first_release=Method("discogp", first_discogp, "nll", shared=False),
        ),
        Method("scrubbing", scrubbing, "nll"),
    )
}
SETTINGS = settings_of(MethodSettings)
