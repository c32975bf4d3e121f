"""A study of skills in its run folder."""

import json
from collections.abc import Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from wirework.circuit.graph import Graph
from wirework.errors import InputError
from wirework.papers.skill_paths.counting import Presence
from wirework.papers.skill_paths.mediation import SkillPaths, check_path_limits
from wirework.papers.skill_paths.result import Skills, mapped
from wirework.papers.skill_paths.series import Stage
from wirework.store.arrays import Arrays, read_arrays, write_arrays
from wirework.store.atomic import write_text

FORMAT = 1
FILE = "skills.safetensors"
PARTS = ("edges", "held", "scores")
"""The arrays of each skill."""


def write_skills(result: Skills, folder: Path) -> None:
    """Write the circuits, from which the paths follow, to one file. The JSON beside it is for other programs."""
    arrays: Arrays = {}

    def stored(skill: SkillPaths) -> dict[str, Any]:
        number = len(arrays) // len(PARTS)
        for part, array in zip(PARTS, (skill.presence.edges, skill.presence.held, skill.scores), strict=True):
            arrays[f"{number}.{part}"] = array
        return {"number": number, "about": dict(skill.about)}

    flat = mapped(result, stored)
    header = {
        "graph": next(iter(result.skills.values())).graph.to_header(),
        "skills": flat.skills,
        "variants": [[*key, own] for key, own in flat.variants.items()],
        "validation": flat.validation,
        "single": flat.single,
        "stages": [asdict(stage) for stage in flat.stages],
        "made": flat.made,
    }
    write_text(folder / "skills.json", json.dumps(result.to_json(), allow_nan=False) + "\n")
    write_arrays(folder / FILE, "skills", FORMAT, header, arrays)


def read_skills(folder: Path) -> Skills:
    path = folder / FILE
    if not path.exists():
        raise InputError(f"The run in {folder} has not finished. Run its command again to resume it.")
    header, arrays = read_arrays(path, "skills", FORMAT)

    def opened(entry: Mapping[str, Any]) -> SkillPaths:
        edges, held, scores = (arrays[f"{entry['number']}.{part}"] for part in PARTS)
        fits = graph.fits(len(scores)) and scores.ndim == 1 and held.shape[::2] == (3, len(edges))
        if not (fits and held.dtype == bool and held.shape[1] and np.isin(edges, np.arange(graph.size)).all()):
            raise ValueError("its circuits do not fit its graph")
        return SkillPaths(graph, Presence(edges, held), scores, made["threshold"], made["length"], entry["about"])

    try:
        graph = Graph.from_header(header["graph"])
        made = header["made"]
        check_path_limits(made["threshold"], made["length"])
        variants = {(kind, label): own for kind, label, own in header["variants"]}
        stages = [Stage(**stage) for stage in header["stages"]]
        return mapped(Skills(header["skills"], variants, header["validation"], header["single"], stages, made), opened)
    except (KeyError, TypeError, ValueError, AttributeError, IndexError) as error:
        raise InputError(f"{path} is damaged ({error}).") from error
