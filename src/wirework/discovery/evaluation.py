"""The result of running a circuit, and its place in a run folder."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from wirework.circuit.circuit import Circuit, provenance, read_circuit
from wirework.circuit.size import FAITHFUL, SIZE_CHOSEN, edges_and_share, how_chosen, what_it_gives
from wirework.store.atomic import write_json
from wirework.store.run import read_result
from wirework.text import ShownAsText, printable, table

Table = tuple[list[str], list[list[str]]]
"""A header, and rows of cells."""

OVERSHOOT = 1.1
"""A faithfulness beyond which a circuit is doing something else than the model."""
AREAS = (
    "CPR, the circuit performance ratio, is the area under the signed curve: higher is better. "
    "CMD, the circuit-model distance, is the area between the magnitude curve and 1: lower is better."
)
WIDEST = 2
"""An interval of faithfulness that is wider than this says nothing."""
_SEEN = {True: "", False: " These rows were used to find it.", None: " It may have been found on these rows."}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(ShownAsText):
    """How much of the model's behaviour a circuit keeps, beside controls.

    Attributes:
        circuit: The circuit that was run. If no size was given, it is the smallest faithful one.
        rows: The number of rows that it was run on.
        held_out: Whether none of the rows was used to find the circuit. It is None for one made elsewhere.
        faithfulness: (circuit - empty) / (full - empty) on the metric.
        interval: A 95% interval for the faithfulness, from the spread over rows.
        cpr: The circuit performance ratio: the area under the curve of faithfulness by size, where higher is better.
            A list of heads ranks no edges, so it has no curves, and this and the next three are None.
        cmd: The circuit-model distance: the area between that curve and 1, where lower is better.
        random_cpr: The CPR of edges in a random order.
        random_cmd: The CMD of edges in a random order.
        runs: The `edges`, `faithfulness`, `kl`, `accuracy` and `loss` of `circuit`, `random`, `complement`,
            `random complement`, `full` and `empty`. The random ones are means over several draws.
        curves: Those five figures at each of `shares`, for the `signed`, `magnitude` and `random` rankings. They use
            the rows that a size was chosen on too.
        shares: The sizes along a curve, as shares of the graph's edges.
        exact: For each chosen `edge`, the circuit's `score`, and the `exact` rise in loss when it alone is cut.
        made: The model, data, settings and notes of the run.
        chance: The accuracy of guessing among each row's answers, which is 0 without wrong ones. Older files lack it.

    Example:
        >>> circuit = ww.find(model, "ioi", edges=20, limit=8)
        >>> result = ww.evaluate(circuit, "ioi", limit=8)
        >>> result.runs["circuit"]["edges"]
        20.0
    """

    circuit: Circuit
    rows: int
    held_out: bool | None
    faithfulness: float
    interval: tuple[float, float]
    cpr: float | None
    cmd: float | None
    random_cpr: float | None
    random_cmd: float | None
    runs: Mapping[str, Mapping[str, float]]
    curves: Mapping[str, Mapping[str, list[float]]]
    shares: list[float]
    exact: list[Mapping[str, Any]]
    made: Mapping[str, Any]
    chance: float | None = None

    @property
    def by_accuracy(self) -> bool:
        """Whether the circuit is judged by its accuracy and its complement's, as DiscoGP's authors judge theirs."""
        return provenance(self.circuit).is_judged_by_accuracy and self.made["ablation"] == "zero"

    @property
    def finding(self) -> str:
        """The result in a sentence or two."""
        count = self.made.get("rows_of_curves", self.rows) if self.circuit.kept.all() else self.rows
        rows = f"{count} held-out rows" if self.held_out else f"{count} rows"
        seen = _SEEN[self.held_out] + self._overshoot
        if chosen := self.made.get(SIZE_CHOSEN):
            seen = f" {how_chosen(self.circuit, chosen)}{seen}"
        if self.by_accuracy:
            circuit, complement, full = (self.runs[name]["accuracy"] for name in ("circuit", "complement", "full"))
            guess = f", and guessing {self.chance:.2f}" if self.chance else ""
            return (
                f"On {rows}, under zero ablation, the circuit's {len(self.circuit):,} edges "
                f"({self.circuit.kept.mean():.1%} of all) have an accuracy of {circuit:.2f}, and its complement "
                f"{complement:.2f}. The whole model has {full:.2f}{guess}.{seen}"
            )
        rows += f", by {self.made['metric']} under {self.made['ablation']} ablation"
        if self.circuit.kept.all() and self.curves:
            return (
                f"On {rows}, these edge scores have a circuit performance ratio (CPR) of {self.cpr:z.2f} (random: "
                f"{self.random_cpr:z.2f}; higher is better) and a circuit-model distance (CMD) of {self.cmd:.2f} "
                f"(random: {self.random_cmd:.2f}; lower is better).{self._needed}{seen}"
            )
        low, high = self.interval
        if high - low > WIDEST:
            return (
                f"On {rows}, the faithfulness of these {len(self.circuit):,} edges cannot be told from noise (95% "
                f"interval {low:z.2f} to {high:z.2f}). Give more rows, or counterfactuals that change the answer.{seen}"
            )
        if chosen:
            return (
                f"On {rows}, {what_it_gives(self.circuit, self.faithfulness)}. That faithfulness has a 95% interval of "
                f"{low:z.2f} to {high:z.2f}; random circuits of that size have "
                f"{self.runs['random']['faithfulness']:z.2f}.{seen}"
            )
        if "agree_on" in self.made:
            return (
                f"On {rows}, the circuit's {len(self.circuit):,} edges recover {self.faithfulness:z.2f} of the loss "
                f"(95% interval {low:z.2f} to {high:z.2f}) from rows that agree on {self.made['agree_on']}; random "
                f"circuits of that size recover {self.runs['random']['faithfulness']:z.2f}.{seen}"
            )
        return (
            f"On {rows}, the circuit's {len(self.circuit):,} edges have a faithfulness of {self.faithfulness:z.2f} "
            f"(95% interval {low:z.2f} to {high:z.2f}); random circuits of that size have "
            f"{self.runs['random']['faithfulness']:z.2f}.{self._needed}{seen}"
        )

    @property
    def _needed(self) -> str:
        """Say how many edges the curve takes to be faithful, unless this circuit was chosen so or is a smaller one."""
        if SIZE_CHOSEN in self.made or not (curve := self.curves.get("magnitude")):
            return ""
        points = zip(curve["edges"], curve["faithfulness"], strict=True)
        faithful = [(edges, value) for edges, value in points if abs(1 - value) <= 1 - FAITHFUL]
        if not faithful:
            return " No size on the curve is faithful."
        edges, value = faithful[0]
        if edges >= len(self.circuit) and abs(1 - self.faithfulness) <= 1 - FAITHFUL and not self.circuit.kept.all():
            return ""
        size = edges_and_share(edges, self.circuit.graph.size)
        return f" The first faithful size on the curve is {size}, which give {value:.2f}."

    @property
    def _overshoot(self) -> str:
        """Say so if the circuit was found to do the task better than the model does, and does."""
        if not provenance(self.circuit).maximises_task:
            return ""
        points = [self.runs["circuit"]]
        if points[0]["faithfulness"] <= OVERSHOOT and (curve := self.curves.get("signed")):
            points = [dict(zip(curve, point, strict=True)) for point in zip(*curve.values(), strict=True)]
        peak = max(points, key=lambda point: point["faithfulness"])
        if peak["faithfulness"] <= OVERSHOOT:
            return ""
        return (
            f" It overshoots the model: {peak['edges']:,.0f} edges have {peak['faithfulness']:.1f} times its effect, "
            f"at a KL of {peak['kl']:.2f} from it. They were chosen to maximise the task, not to match the model."
        )

    def to_json(self) -> dict[str, Any]:
        """Return every attribute but the circuit, as `wirework evaluate --json` prints them."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "circuit"}

    def tables(self) -> dict[str, Table]:
        """Return the header and rows of the table `runs`, and of `curves` and `exact` where there are any."""
        tables = {"runs": self._runs_table()}
        if self.curves:
            tables["curves"] = self._curves_table()
        if self.exact:
            tables["exact"] = self._exact_table()
        return tables

    def _runs_table(self) -> Table:
        formats = {"edges": ",.0f", "faithfulness": "z.2f", "kl": "z.3f", "accuracy": ".2f"}
        rows = [
            [name, *(format(run[figure], spec) for figure, spec in formats.items())] for name, run in self.runs.items()
        ]
        return ["", *formats], rows

    def _curves_table(self) -> Table:
        areas: dict[str, list[float | None]] = {
            "signed": [self.cpr, None],
            "magnitude": [None, self.cmd],
            "random": [self.random_cpr, self.random_cmd],
        }
        rows = []
        for rank, curve in self.curves.items():
            points = [f"{point:z.2f}" for point in curve["faithfulness"]]
            totals = ["" if area is None else f"{area:.3f}" for area in areas[rank]]
            rows.append([rank, *points, *totals])
        corner = "faithfulness by ranking"
        if (count := self.made.get("rows_of_curves", self.rows)) != self.rows:
            corner += f", on {count} rows"
        return [corner, *(f"{100 * share:g}%" for share in self.shares), "CPR", "CMD"], rows

    def _exact_table(self) -> Table:
        score = (provenance(self.circuit).score_is or "score").removeprefix("the ")
        rows = [[row["edge"], f"{row['score']:+.4g}", f"{row['exact']:+.4g}"] for row in self.exact]
        return ["edge", score, f"rise in {self.made.get('exact_metric', 'loss')} when cut"], rows

    def __repr__(self) -> str:
        tables = {name: table(*content) for name, content in self.tables().items()}
        if self.curves:
            tables["curves"] += f"\n{AREAS}"
        return "\n\n".join([printable(self.finding), *tables.values()])


def write_evaluation(result: Evaluation, folder: Path) -> None:
    result.circuit.save(folder / "evaluated.circuit")
    write_json(folder / "evaluation.json", result.to_json())


def read_evaluation(folder: Path) -> Evaluation:
    with read_result(folder / "evaluation.json") as stored:
        circuit = read_circuit(folder / "evaluated.circuit")
        return Evaluation(circuit=circuit, **{**stored, "interval": tuple(stored["interval"])})
