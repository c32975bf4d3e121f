"""What `explain` finds, and its place in a run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from wirework.circuit.circuit import Circuit, read_circuit
from wirework.circuit.size import SIZE_CHOSEN, how_chosen, what_it_gives
from wirework.store.atomic import write_json
from wirework.store.run import read_result
from wirework.text import ShownAsText, listed, printable, table

BIASES = "biases"
PRINTED_FAILURES = 3
LEAST_SHOWN, LEAST_PROMOTED = 0.1, 1.0
"""The table leaves out less attention than this, and tokens whose logits rise by less. They are mostly noise."""
LOOKS_AT = (
    '"Looks at" is the token that gets most of a head\'s attention from where it matters most, with its share. Heads '
    f"rest on the first token, so after that one comes the next, if it gets {LEAST_SHOWN:.0%} or more."
)
Table = tuple[list[str], list[list[str]]]


@dataclass(frozen=True, eq=False, repr=False)
class Explanation(ShownAsText):
    """What a circuit's main nodes do, and where the circuit fails.

    Attributes:
        circuit: The circuit. If no size was given, it is the smallest faithful one.
        nodes: For each node, strongest first: its `name` and `score`; its `labels`, each with its evidence; what it
            adds to the answer's `logit`, with its `logit_error`, and to the answer's `lead` over a wrong one; the
            tokens that it `promotes`; and its `rows`, one for each of `examples`. Those have its `effects` at each
            token, the `token` where it matters most, its `attention` from there, what it `promotes`, and
            the most that it adds to a logit, `promotes_by`.
        labels: The heads that have each label. Those by attention are of the whole model.
        logit_parts: What every sender, and the `biases`, add to the answer's logit. They sum to it.
        examples: The rows that are drawn, which differ in their answers: `where` each is, its `tokens` and `answer`.
        rows: The number of rows that were read.
        model_right: How many of them the whole model gets right.
        failures: Those of them that the circuit gets wrong: `where` each is, its `prompt`, `answer`, `wrong` answers
            and `kl`, and for the `model` and the `circuit`, the token that it `says` next and a right
            answer's `probability`.
        made: The model, data, settings and notes of the run.

    Example:
        >>> result = ww.explain(ww.find(model, "ioi", edges=20, limit=4), "ioi", nodes=2, limit=4)
        >>> len(result.nodes), result.rows
        (2, 4)
    """

    circuit: Circuit
    nodes: Sequence[Mapping[str, Any]]
    labels: Mapping[str, Sequence[str]]
    logit_parts: Mapping[str, float]
    examples: Sequence[Mapping[str, Any]]
    rows: int
    model_right: int
    failures: Sequence[Mapping[str, Any]]
    made: Mapping[str, Any]

    @property
    def finding(self) -> str:
        """The result in a few sentences."""
        return " ".join(filter(None, [self._size(), self._writers(), self._labelled(), self._failed()]))

    def to_json(self) -> dict[str, Any]:
        """Return every attribute but the circuit, as `wirework explain --json` prints them."""
        return {field.name: getattr(self, field.name) for field in fields(self) if field.name != "circuit"}

    def tables(self) -> dict[str, Table]:
        """Return the header and rows of the table `nodes`, and of `failures` if there are any."""
        has_leads = any(node["lead"] is not None for node in self.nodes)
        header = ["node", "label", "matters most at", "looks at", "adds to logit", *["to lead"] * has_leads, "promotes"]
        tables = {"nodes": (header, [self._line(node, has_leads) for node in self.nodes])}
        if self.failures:
            header = ["prompt", "answer", "to beat", "model says", "circuit says", "model's p", "circuit's p"]
            tables["failures"] = header, [_failure_line(failure) for failure in self.failures]
        return tables

    def __repr__(self) -> str:
        tables, example = self.tables(), self.examples[0]
        shown = f"Tokens are those of the row {_ending(''.join(example['tokens']))!r}, answered {example['answer']!r}."
        parts = [self.finding, f"{table(*tables['nodes'])}\n{shown}\n{LOOKS_AT}"]
        if self.labels:
            parts.append("\n".join(f"{label}: {', '.join(heads)}" for label, heads in self.labels.items()))
        if self.failures:
            header, rows = tables["failures"]
            parts.append(table(header, [[_ending(first), *rest] for first, *rest in rows[:PRINTED_FAILURES]]))
        return printable("\n\n".join(parts))

    def _line(self, node: Mapping[str, Any], has_leads: bool) -> list[str]:
        tokens, row = self.examples[0]["tokens"], node["rows"][0]
        figures = [node["logit"], *[node["lead"]] * has_leads]
        return [
            node["name"],
            ", ".join(node["labels"]),
            _token(tokens, row["token"]) if any(row["effects"]) else "",
            looks_at(tokens, row["attention"]) if row["attention"] else "",
            *("" if figure is None else f"{figure:+z.2f}" for figure in figures),
            " ".join(map(repr, row["promotes"][:2])) if row["promotes_by"] >= LEAST_PROMOTED else "",
        ]

    def _size(self) -> str:
        if not (chosen := self.made.get(SIZE_CHOSEN)):
            return ""
        rows = f"{self.rows} held-out rows" if self.made["held_out"] else f"{self.rows} rows"
        gives = what_it_gives(self.circuit, self.made["faithfulness_reached"])
        return f"On {rows}, {gives}. {how_chosen(self.circuit, chosen)}"

    def _writers(self) -> str:
        key = "logit" if any(node["lead"] is None for node in self.nodes) else "lead"
        writers = sorted((node for node in self.nodes if (node[key] or 0) > 0), key=lambda node: -node[key])[:3]
        if not writers:
            return ""
        names, what = listed([node["name"] for node in writers]), "logit" if key == "logit" else "lead over a wrong one"
        return f"Of these nodes, {names} add{'s' * (len(writers) == 1)} most to the answer's {what}."

    def _labelled(self) -> str:
        """Under each label, heads that have no other come first."""
        plain_first = sorted(self.nodes, key=lambda node: len(node["labels"]))
        shown = {label: [node["name"] for node in plain_first if label in node["labels"]] for label in self.labels}
        said = [
            f"{label} ({', '.join(names[:3])}{', …' * (len(names) > 3)})" for label, names in shown.items() if names
        ]
        return (
            f"Heads pass the test{'s' * (len(said) > 1)} for {listed(said)}."
            if said
            else "None of these nodes passes a label's test."
        )

    def _failed(self) -> str:
        if self.circuit.kept.all():
            return f"The circuit keeps every edge, and the model is right on {self.model_right} of {self.rows} rows."
        return (
            f"The model is right on {self.model_right} of {self.rows} rows, and the circuit's {len(self.circuit):,} "
            f"edges fail on {len(self.failures)} of those."
        )


def looks_at(tokens: Sequence[str], attention: Sequence[float]) -> str:
    """Say where most of a head's attention goes, by the rule that `LOOKS_AT` states."""
    later = max(range(1, len(attention)), key=attention.__getitem__, default=0)
    said = f"{_token(tokens, later)} ({attention[later]:.0%})"
    if later and attention[later] > attention[0]:
        return said
    first = f"first token ({attention[0]:.0%})"
    return f"{first}, then {said}" if later and attention[later] >= LEAST_SHOWN else first


def _token(tokens: Sequence[str], place: int) -> str:
    """Return a token, and which one it is if the row has it more than once."""
    token = tokens[place]
    return f"{token!r} #{tokens[: place + 1].count(token)}" if tokens.count(token) > 1 else repr(token)


def _failure_line(failure: Mapping[str, Any]) -> list[str]:
    both = [failure["model"], failure["circuit"]]
    said, probabilities = [repr(one["says"]) for one in both], [f"{one['probability']:.2f}" for one in both]
    return [
        failure["prompt"],
        repr(failure["answer"]),
        " ".join(map(repr, failure["wrong"][:2])),
        *said,
        *probabilities,
    ]


def _ending(text: str, most: int = 90) -> str:
    return text if len(text) <= most else f"…{text[1 - most :]}"


def write_explanation(result: Explanation, folder: Path) -> None:
    result.circuit.save(folder / "explained.circuit")
    write_json(folder / "explanation.json", result.to_json())


def read_explanation(folder: Path) -> Explanation:
    with read_result(folder / "explanation.json") as stored:
        return Explanation(circuit=read_circuit(folder / "explained.circuit"), **stored)
