"""Why a diff's skills got worse, as far as their probes can tell."""

from collections.abc import Mapping
from typing import Any

from wirework.assistant.diff import Diff
from wirework.tracking.diagnosis import Diagnosis, diagnose


def diagnoses(change: Diff, probes: Mapping[str, Mapping[str, Any]]) -> list[Diagnosis]:
    """Say of each harmed skill whether it was lost, or only overridden. `probes` are their descriptions."""
    found = (
        diagnose(one.probe, one.before, one.after, probes[one.probe].get("chance")) for one in change.harmed_probes
    )
    return [diagnosis for diagnosis in found if diagnosis]
