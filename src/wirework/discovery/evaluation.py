"""The result of running a circuit, and its place in a run folder."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from wirework.circuit.circuit import Circuit, provenance, read_circuit
from wirework.store.atomic import write_json
from wirework.store.run import read_result
from wirework.text import ShownAsText, table

_HEADER = ["", "edges", "faithfulness", "kl", "accuracy"]
_SEEN = {True: "", False: " These rows were used to find it.", None: " It may have been found on these rows."}


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation(ShownAsText):
    circuit: Circuit
    rows: int
    held_out: bool | None
    """Whether none of the rows was used to find the circuit. Unknown for one made elsewhere."""
    faithfulness: float
    interval: tuple[float, float]
    """A 95% interval for the faithfulness, from the spread over rows."""
    cpr: float | None
    """A list of heads ranks no edges, so it has none of these four, and no curves."""
    cmd: float | None
    random_cpr: float | None
    random_cmd: float | None
    runs: Mapping[str, Mapping[str, float]]
    """Edges, faithfulness, kl, accuracy and loss of: `circuit`, `random`, `complement`,
    `random complement`, `full` and `empty`. The random ones are means over several draws."""
    curves: Mapping[str, Mapping[str, list[float]]]
    """For `signed`, `magnitude` and `random` rankings: at each of `shares`, the same figures."""
    shares: list[float]
    exact: list[Mapping[str, Any]]
    """For chosen edges: `edge`, the circuit's `score`, and the `exact` rise in loss when it alone is cut."""
    made: Mapping[str, Any]
    chance: float | None = None
    """The accuracy of guessing among each row's answers, which is 0 without wrong ones. Unknown in older files."""

    @property
    def by_accuracy(self) -> bool:
        """Whether the circuit is judged by its accuracy and its complement's, as DiscoGP's authors judge theirs."""
        return provenance(self.circuit).method == "discogp" and self.made["ablation"] == "zero"

    @property
    def finding(self) -> str:
        rows = f"{self.rows} {'held-out ' if self.held_out else ''}rows"
        seen = _SEEN[self.held_out]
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
                f"On {rows}, these edge scores have a CPR of {self.cpr:.2f} (random: {self.random_cpr:.2f}; higher is "
                f"better) and a CMD of {self.cmd:.2f} (random: {self.random_cmd:.2f}; lower is better).{seen}"
            )
        low, high = self.interval
        if "agree_on" in self.made:
            return (
                f"On {rows}, the circuit's {len(self.circuit):,} edges recover {self.faithfulness:.2f} of the loss "
                f"(95% interval {low:.2f} to {high:.2f}) from rows that agree on {self.made['agree_on']}; random "
                f"circuits of that size recover {self.runs['random']['faithfulness']:z.2f}.{seen}"
            )
        return (
            f"On {rows}, the circuit's {len(self.circuit):,} edges have a faithfulness of {self.faithfulness:.2f} "
            f"(95% interval {low:.2f} to {high:.2f}); random circuits of that size have "
            f"{self.runs['random']['faithfulness']:z.2f}.{seen}"
        )

    def to_json(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "circuit"}

    def tables(self) -> dict[str, tuple[list[str], list[list[str]]]]:
        runs = [
            [
                name,
                f"{run['edges']:,.0f}",
                f"{run['faithfulness']:z.2f}",
                f"{run['kl']:z.3f}",
                f"{run['accuracy']:.2f}",
            ]
            for name, run in self.runs.items()
        ]
        areas: dict[str, list[float | None]] = {
            "signed": [self.cpr, None],
            "magnitude": [None, self.cmd],
            "random": [self.random_cpr, self.random_cmd],
        }
        curves = [
            [
                name,
                *(f"{f:z.2f}" for f in curve["faithfulness"]),
                *("" if a is None else f"{a:.3f}" for a in areas[name]),
            ]
            for name, curve in self.curves.items()
        ]
        tables = {
            "runs": (_HEADER, runs),
            "curves": (
                ["faithfulness by ranking", *(f"{100 * s:g}%" for s in self.shares), "CPR", "CMD"],
                curves,
            ),
        }
        if not curves:
            del tables["curves"]
        if self.exact:
            exact = [[row["edge"], f"{row['score']:+.4g}", f"{row['exact']:+.4g}"] for row in self.exact]
            score = "chance that its mask is open" if provenance(self.circuit).is_learned else "score"
            tables["exact"] = (["edge", score, f"rise in {self.made.get('exact_metric', 'loss')} when cut"], exact)
        return tables

    def __repr__(self) -> str:
        return "\n\n".join([self.finding, *(table(*content) for content in self.tables().values())])


def write_evaluation(result: Evaluation, folder: Path) -> None:
    result.circuit.save(folder / "evaluated.circuit")
    write_json(folder / "evaluation.json", result.to_json())


def read_evaluation(folder: Path) -> Evaluation:
    with read_result(folder / "evaluation.json") as stored:
        circuit = read_circuit(folder / "evaluated.circuit")
        return Evaluation(circuit=circuit, **{**stored, "interval": tuple(stored["interval"])})
