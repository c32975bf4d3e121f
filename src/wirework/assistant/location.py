"""Where in its weights a fine-tune's damage and gain lie, as a value that a run or a repair stores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean

from wirework.text import listed, printable, table

NAMED = 5


@dataclass(frozen=True)
class Share:
    """One place's part of the damage, in nats a token, and of the gain, as a fall in the task's loss."""

    name: str
    damage: float
    gain: float | None = None


@dataclass(frozen=True)
class Location:
    """The damage and the gain of a fine-tune, split in three ways.

    Attributes:
        whole: The damage and the gain, as measured.
        matrices: Every changed weight's share, with the most damage first.
        layers: Every layer's share in order, and then `outside` for the weights that lie in none.
        nodes: Every head's and MLP's share, with the most damage first, where the anatomy can be read.
        undone: How many matrices the check undid.
        top: The share of the damage that went when the worst that many were really undone.
        random: The same for each of a few random sets of as many.
        circuits: For each harmed skill, those of the worst nodes that its circuit relies on.
    """

    whole: Share
    matrices: Sequence[Share]
    layers: Sequence[Share]
    nodes: Sequence[Share]
    undone: int
    top: float
    random: Sequence[float]
    circuits: Mapping[str, Sequence[str]] = field(default_factory=dict)

    @property
    def finding(self) -> str:
        shares = (self.nodes or self.matrices)[:NAMED]
        worst = [one.name for one in shares if one.damage >= shares[0].damage / 10] or [shares[0].name]
        said = f"The most damage is in {listed(worst)}."
        if self.undone < len(self.matrices):
            said += (
                f" Undoing the worst {self.undone} of {len(self.matrices)} matrices removes {self.top:z.0%} of it, and "
                f"as many random ones remove {fmean(self.random):z.0%}."
            )
        for skill, nodes in self.circuits.items():
            said += f" Of the worst heads and MLPs, the base's circuit for {skill} has {listed(nodes) or 'none'}."
        return said

    def rows(self, shares: Sequence[Share]) -> list[list[str]]:
        """Return a table's rows: each name, with its percentage of the damage and of the gain."""

        def percentage(part: float | None, whole: float | None) -> str:
            return f"{part / whole:z.1%}" if part is not None and whole else "-"

        return [
            [one.name, percentage(one.damage, self.whole.damage), percentage(one.gain, self.whole.gain)]
            for one in shares
        ]

    @property
    def total(self) -> Share:
        """The sum of the parts, which is the whole up to the error of integrating."""
        return summed("all parts", self.matrices)

    def __str__(self) -> str:
        layers = sorted((replace(one, name=f"layer {one.name}") for one in self.layers), key=lambda one: -one.damage)
        shown = [*layers[:NAMED], *self.nodes[:NAMED], *self.matrices[:NAMED], self.total]
        return f"{printable(self.finding)}\n{table(['where', 'damage', 'gain'], self.rows(shown))}"


def summed(name: str, shares: Sequence[Share]) -> Share:
    gains = [one.gain for one in shares if one.gain is not None]
    return Share(name, sum(one.damage for one in shares), sum(gains) if gains else None)
