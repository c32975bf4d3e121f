"""The result of measuring stability, and its place in a run folder."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wirework.circuit.circuit import Circuit, read_circuit
from wirework.similarity.kernels import strongest_count
from wirework.store.atomic import write_json
from wirework.store.run import read_result
from wirework.text import html_table, printable, table

HEADER = ["subtask", "rows", "with the others", "cluster"]
PARTED = 0.4
"""When stability and the overlap of the strongest edges are this far apart, the finding says what that means."""


@dataclass(frozen=True, eq=False, repr=False)
class Stability:
    """How far the circuits of a task's subtasks agree.

    Attributes:
        stability: The kernel's mean over pairs of subtasks, weighted by their sizes.
        interval: A 95% interval for the stability expected at this sample size.
        standard_error: The stability's standard error, by a jackknife.
        ceiling: The stability of random subtasks of the same sizes. `split-half` has none.
        p_value: It is small when these subtasks differ more than random ones do. `split-half` has none.
        subtasks: The number of rows in each subtask. The matrix and the circuits are in this order.
        matrix: The kernel between every two subtasks.
        clusters: The subtasks grouped by their circuits. Flattened, it puts similar ones side by side.
        circuit: The circuit of all rows together.
        circuits: Each subtask's circuit.
        made: The model, data, settings and notes of the run.
        overlap: The share of their strongest edges, a hundredth of the graph, that two subtasks have in common.

    Example:
        >>> result = ww.stability(model, "ioi", by="split-half", limit=16)
        >>> low, high = result.interval
        >>> low <= result.stability <= high
        True
    """

    stability: float
    interval: tuple[float, float]
    standard_error: float
    ceiling: float | None
    p_value: float | None
    subtasks: Mapping[str, int]
    matrix: list[list[float]]
    clusters: list[list[str]]
    circuit: Circuit
    circuits: Mapping[str, Circuit]
    made: Mapping[str, Any]
    overlap: float | None = None

    @property
    def finding(self) -> str:
        """The result in a few sentences."""
        low, high = self.interval
        parts = "two random halves" if self.p_value is None else f"the {len(self.subtasks)} subtasks"
        said = f"The circuits of {parts}"
        if self.overlap is not None and self.made.get("kernel") != "overlap":
            count = strongest_count(self.circuit.graph.size)
            said += f" share {self.overlap:.0%} of their {count:,} strongest edges. Their scores"
        said += f" agree at {self.stability:z.2f} (95% interval {low:z.2f} to {high:z.2f})"
        if self.p_value is None:
            said += ". Random halves are their own ceiling."
        else:
            verdict = "less than" if self.p_value <= 0.05 else "not detectably less than"
            said += (
                f", {verdict} the ceiling of {self.ceiling:z.2f} that random subtasks give (p = {self.p_value:.3f})."
            )
        return f"{said} {self._why_parted()}".strip()

    def _why_parted(self) -> str:
        """Thousands of tiny scores decide a rank correlation, so it can say the opposite of the drawings."""
        if self.overlap is None or self.made.get("kernel") != "spearman" or abs(self.overlap - self.stability) < PARTED:
            return ""
        if self.overlap > self.stability:
            return "The two figures part: the strong edges are much the same, and the weak ones, or the signs, are not."
        return "The two figures part: the weak edges are ranked alike, and the strong ones are not the same."

    def to_json(self) -> dict[str, Any]:
        """Return every attribute but the circuits, as `wirework stability --json` prints them."""
        return {
            "stability": self.stability,
            "overlap": self.overlap,
            "interval": list(self.interval),
            "standard_error": self.standard_error,
            "ceiling": self.ceiling,
            "p_value": self.p_value,
            "subtasks": dict(self.subtasks),
            "matrix": self.matrix,
            "clusters": self.clusters,
            "made": dict(self.made),
        }

    def __repr__(self) -> str:
        return f"{printable(self.finding)}\n{table(HEADER, subtask_rows(self))}"

    def _repr_html_(self) -> str:
        return html_table(self.finding, HEADER, subtask_rows(self))


def subtask_rows(result: Stability) -> list[list[str]]:
    """Return a row of cells under `HEADER` for each subtask."""
    cluster = {name: number for number, names in enumerate(result.clusters, 1) for name in names}
    rows = []
    for place, (name, size) in enumerate(result.subtasks.items()):
        line = result.matrix[place]
        with_others = (sum(line) - line[place]) / (len(line) - 1)
        rows.append([name, f"{size:,}", f"{with_others:z.2f}", str(cluster[name])])
    return rows


def write_stability(result: Stability, folder: Path) -> None:
    """Write the circuits, numbered since their names are users' text, and then the JSON, which marks the run whole."""
    result.circuit.save(folder / "all.circuit")
    for number, circuit in enumerate(result.circuits.values()):
        circuit.save(folder / "subtasks" / f"{number}.circuit")
    write_json(folder / "stability.json", result.to_json())


def read_stability(folder: Path) -> Stability:
    with read_result(folder / "stability.json") as stored:
        names = enumerate(stored["subtasks"])
        return Stability(
            **{**stored, "interval": tuple(stored["interval"])},
            circuit=read_circuit(folder / "all.circuit"),
            circuits={name: read_circuit(folder / "subtasks" / f"{number}.circuit") for number, name in names},
        )
