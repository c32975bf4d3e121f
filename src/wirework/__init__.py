"""Find the circuit a language model uses for a task, and watch it form and decay in training.

The names in `__all__` are the public interface. The modules behind them may change.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from wirework.errors import HarmError, InputError, WireworkWarning

if TYPE_CHECKING:
    from wirework.api.ablate import ablate
    from wirework.api.blame import blame
    from wirework.api.circuits import compare, export
    from wirework.api.defence import Defence
    from wirework.api.engine import attribute, check, patch
    from wirework.api.evaluate import evaluate
    from wirework.api.explain import explain
    from wirework.api.find import find
    from wirework.api.forget import forget
    from wirework.api.grok import grok
    from wirework.api.monitor import Monitor
    from wirework.api.preview import preview
    from wirework.api.repair import repair
    from wirework.api.reports import figures, report
    from wirework.api.skills import skills
    from wirework.api.stability import stability
    from wirework.api.stored import load
    from wirework.api.vector import vector
    from wirework.api.watch import watch
    from wirework.circuit.circuit import Circuit
    from wirework.model.families import Family

# Imported on first use, since torch takes seconds.
_HOMES = {
    "Circuit": "circuit.circuit",
    "Defence": "api.defence",
    "Family": "model.families",
    "Monitor": "api.monitor",
    "ablate": "api.ablate",
    "attribute": "api.engine",
    "blame": "api.blame",
    "check": "api.engine",
    "compare": "api.circuits",
    "evaluate": "api.evaluate",
    "explain": "api.explain",
    "export": "api.circuits",
    "figures": "api.reports",
    "find": "api.find",
    "forget": "api.forget",
    "grok": "api.grok",
    "load": "api.stored",
    "patch": "api.engine",
    "preview": "api.preview",
    "repair": "api.repair",
    "report": "api.reports",
    "skills": "api.skills",
    "stability": "api.stability",
    "vector": "api.vector",
    "watch": "api.watch",
}

__all__ = [
    "Circuit",
    "Defence",
    "Family",
    "HarmError",
    "InputError",
    "Monitor",
    "WireworkWarning",
    "ablate",
    "attribute",
    "blame",
    "check",
    "compare",
    "evaluate",
    "explain",
    "export",
    "figures",
    "find",
    "forget",
    "grok",
    "load",
    "patch",
    "preview",
    "repair",
    "report",
    "skills",
    "stability",
    "vector",
    "watch",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'wirework' has no attribute {name!r}")
    return getattr(import_module(f"wirework.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
