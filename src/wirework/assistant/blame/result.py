"""Which rows are to blame, and its place in a run folder."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from wirework.assistant.blame.flaws import Flaw
from wirework.assistant.monitor.next_step import DEFENCE
from wirework.assistant.shown_replies import SHOWN_CHARACTERS, Marked
from wirework.errors import option
from wirework.store.arrays import require_format
from wirework.store.run import read_result
from wirework.store.validated import validated, write_fields
from wirework.text import ShownAsText, listed, on_one_line, printable

FORMAT = 1
FILE = "blame.json"
PRINTED = 8


@dataclass(frozen=True)
class BlamedRow:
    """One row in one fault's ranking.

    Attributes:
        row: Its position in the file, from 0.
        score: How far its loss rises when the fault is undone, at the token where it rises most.
        ability: The ability that fell, or the kind of the user's prompts.
        flagged: Whether it stands out.
        where: Its file and line, for the rows that are shown.
        prompt: What it asks, for those.
        reply: What it teaches, for those, marked at the tokens that carry the blame.
    """

    row: int
    score: float
    ability: str
    flagged: bool
    where: str | None = None
    prompt: str | None = None
    reply: Marked = field(default_factory=list)

    def to_json(self) -> dict[str, Any]:
        marked = [text for text, is_marked in self.reply if is_marked]
        return asdict(self) | {"reply": "".join(text for text, _ in self.reply) or None, "marked": marked}


@dataclass(frozen=True)
class Traced:
    prompt: str
    bad: str
    good: str


@dataclass(frozen=True)
class Fault:
    """A fault's name, and the replies that were undone for it."""

    ability: str
    replies: list[Traced]


@dataclass(frozen=True, eq=False, repr=False)
class Blame(ShownAsText):
    """The training rows that taught each fault.

    Attributes:
        folder: The run's folder.
        flaws: What is plainly wrong with the file.
        faults: What was undone.
        ranking: The rows of every fault's ranking, the most to blame first.
        verdict: What `watch` says of the fine-tune, if the faults were taken from that.
        made: The models and the settings of the run.
    """

    folder: Path
    flaws: Sequence[Flaw]
    faults: Sequence[Fault]
    ranking: Sequence[BlamedRow]
    verdict: str | None
    made: Mapping[str, Any]

    @property
    def rows(self) -> list[dict[str, Any]]:
        """The most to blame first, each with its `row` from 0, `score`, `ability` and whether it is `flagged`."""
        return [row.to_json() for row in self.ranking]

    @property
    def flagged(self) -> list[int]:
        """The positions of the rows that stand out for any fault, in order."""
        return sorted({row.row for row in self.ranking if row.flagged})

    def flagged_for(self, fault: Fault) -> list[BlamedRow]:
        return [row for row in self.ranking if row.flagged and row.ability == fault.ability]

    @property
    def sentences(self) -> list[str]:
        """What the search comes to. The first sentence is the finding."""
        to_trace = f"To trace replies that you dislike, give their prompts as {option('prompts')}."
        if not self.faults:
            return ["There is no fault to trace, so no row is to blame.", self.verdict or "", to_trace]
        taught = [f"{one.ability} ({len(own):,})" for one in self.faults if (own := self.flagged_for(one))]
        others = [one.ability for one in self.faults if not self.flagged_for(one)]
        said = []
        if taught:
            said += [
                f"Rows that stand out: {len(self.flagged):,} of {self.made['rows']:,}, for {listed(taught)}.",
                "Read them, and train again without the bad ones.",
                f"{option('write_kept')} writes the file without them all.",
            ]
        if others:
            said += [
                f"No row stands out for {listed(others)}.",
                "If the replies that were traced do show that fault, it is likely to come from the rows as a whole, "
                "from what they lack, or from too high a learning rate.",
                f"Then train again with {DEFENCE}, or run wirework repair.",
            ]
        return [*said, self.verdict, to_trace] if self.verdict else said

    @property
    def finding(self) -> str:
        """What the search comes to, in a few sentences."""
        return " ".join(filter(None, self.sentences))

    def to_json(self) -> dict[str, Any]:
        """Return the result as plain values, which `--json` prints.

        Returns:
            A dict of `finding`, `flaws`, `faults`, `flagged`, `rows` and `made`.
        """
        return {
            "finding": self.finding,
            "flaws": [asdict(flaw) | {"text": flaw.text} for flaw in self.flaws],
            "faults": [asdict(fault) | {"flagged": len(self.flagged_for(fault))} for fault in self.faults],
            "flagged": self.flagged,
            "rows": self.rows,
            "made": dict(self.made),
        }

    def __repr__(self) -> str:
        blocks = ["\n".join(flaw.text for flaw in self.flaws), self.finding]
        for fault in self.faults:
            flagged = self.flagged_for(fault)
            lines = [f"The replies that were traced for {on_one_line(fault.ability)}:"]
            lines += [f"  {_brief(one.prompt)} -> {_brief(one.bad)}" for one in fault.replies[:PRINTED]]
            lines.append("The rows that taught them:" if flagged else "No row stands out.")
            for row in flagged[:PRINTED]:
                reply = "".join(f"«{text}»" if is_marked else text for text, is_marked in row.reply)
                line = (row.where or "").rpartition(", ")[2]
                lines.append(f"  {line}, score {row.score:.1f}: {_brief(row.prompt or '')} -> {_brief(reply)}")
            if len(flagged) > PRINTED:
                lines.append(f"  and {len(flagged) - PRINTED:,} more")
            blocks.append("\n".join(lines))
        return printable("\n\n".join(filter(None, blocks)))


def _brief(text: str) -> str:
    most = SHOWN_CHARACTERS // 2
    return on_one_line(text.strip()[:most]) + (" …" if len(text.strip()) > most else "")


class _Stored(BaseModel, allow_inf_nan=False):
    flaws: list[Flaw]
    faults: list[Fault]
    ranking: list[BlamedRow]
    verdict: str | None
    made: dict[str, Any]


def write_blame(blame: Blame, folder: Path) -> None:
    write_fields(folder / FILE, "blame", FORMAT, _Stored, blame)


def read_blame(folder: Path) -> Blame:
    with read_result(folder / FILE) as stored:
        require_format(folder / FILE, stored, "blame", FORMAT)
    return Blame(folder, **dict(validated(folder / FILE, _Stored, stored)))
