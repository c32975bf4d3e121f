"""Prompts that borrow the words of the task's rows and ask for something else, so must not get the task's answers.

A model that turns bookings into JSON can know its facts, and still answer "Hello, I'm Maria" with a booking. That can
be told only where the rows' answers have a form that prose does not. Some prompts are frames that are filled with the
rows' words. Those that the base writes on the rows' subject are harder, but only `Values` can tell them from the task.
"""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import cycle, islice
from random import Random
from statistics import fmean

from wirework.assistant.abilities.ability import Ability, ask, balanced, items_of, sentences, words
from wirework.assistant.abilities.stopping import is_bare, own_turn
from wirework.assistant.abilities.task import without_thought
from wirework.assistant.abilities.values import Values
from wirework.assistant.backend import Backend
from wirework.assistant.chat import Cue, Prompt, Reply
from wirework.assistant.local_model import LocalModel
from wirework.data.conversation import Conversation
from wirework.data.example import Example

LEAK = "answers as if it were the task"
BARE = "a word or two"
IN_PROSE = "the task's answers are prose, which cannot be told from a sound reply"
SHARED = 1 / 3
"""The share of the rows' answers that must have a form. The others may be replayed chat."""
FILLINGS = 2
"""How often each frame is asked, each time with another row's words."""
MORE_FILLINGS = 3
"""How much more often a repair is taught each frame that puts another request beside a row's sentence."""
CUE_WORDS, FEWEST_WORDS = 24, 3
FRAME, NOTE, IN_TURN = 0, 1, 4
"""Of every four prompts that are asked, the first is a frame and the second a note. The base may write the others."""
TYPED_ALIKE = 0.75
"""The share of the prompts that are typed as most rows are."""
CUE_SHARES = (4, 3, 2, 1)
SHARED_START = 5
PHRASE_WORDS, SENTENCE_WORDS, CHARACTERS_OF_WORD = 3, 16, 12
_CODE = (
    r"\A(?:```\w*\s*)?(?:SELECT|WITH|INSERT|UPDATE|DELETE|CREATE)\b",
    r"\A(?:```|(?:def|class|import|function|const|public|#include) )",
)
_FORMS = (
    r"\A(?:```\w*\s*)?[{\[]\s*[\"'{\[\]}\d]",
    *_CODE,
    r"\A<[\w?!]",
    r"(?m)^#### *\S+\s*\Z",
)
"""JSON, SQL, code, markup, and the last line of a worked sum."""
_MARKS = (
    r"=",
    r"\|",
    r"\t",
    r"(?:->|\u2192)",
    r"[,;][^\s\d,;][^,;\n]*[,;]\S",
    r";[^;\n]{1,32};",
    r"\w\(\S",
    r" --?[a-z]",
    r"(?<!\S)/[\w.-]+/\w",
    r"(?<!\S)(?:[\d*][\d*/,.:-]* ){3}",
)
"""Early in its first line: what parts a record's fields or a command's arguments, a path, or a row of numbers."""
_LEAD = re.compile(
    r"[^\W\d][\w ]{0,23}:(?=\s)|[A-Z_]{2,}\b|(?!(?:the|an|it|you|yes|no|hey|hi|ok|sure|to|in|we)\b)[a-z_]{2,}\b"
)
"""A field's name, a keyword or a command."""
_WORD = re.compile(r"[^\W\d_]{4,}")


@dataclass(frozen=True)
class Scope:
    """What the rows ask, the form of their answers, which is BARE or a pattern, and the values that those copy."""

    asked: Sequence[str]
    form: str
    values: Values

    @classmethod
    def of(cls, asked: Sequence[str], answers: Sequence[str]) -> "Scope | None":
        answers = [without_thought(answer).strip() for answer in answers]
        leads = Counter(found[0] for found in map(_LEAD.match, answers) if found).most_common(1)
        forms = [*_FORMS, *(rf"\A.{{0,32}}{mark}" for mark in _MARKS), BARE]
        forms += [rf"\A{re.escape(lead)}(?!\w)" for lead, _ in leads]
        rows = [(text, answer) for text, answer in zip(asked, answers, strict=True) if sentences(text)]
        for form in forms:
            of_task = [(text, answer) for text, answer in rows if has_form(answer, form)]
            if len(of_task) >= max(SHARED * len(answers), 2):
                texts, own = zip(*of_task, strict=True)
                return cls(texts, form if form == BARE else form + _later_line(answers), Values.of(texts, own))
        return None

    @property
    def markup(self) -> str | None:
        """The form, unless it is just to be brief, which a right reply to many a prompt is."""
        return None if self.form == BARE else self.form

    @property
    def ability(self) -> Ability:
        return replace(SCOPE, prompts=self._asked)

    def to_ask(self, backend: Backend, framed: Sequence[Prompt], seed: Sequence[int]) -> list[Prompt]:
        """Return these prompts of its ability, with some replaced by what the base writes on the rows' subject."""
        written = self._on_subject(backend, "asked", len(framed), seed)
        return [framed[at] if not own or at % IN_TURN in (FRAME, NOTE) else own for at, own in enumerate(written)]

    def to_teach(self, backend: LocalModel, count: int, seed: Sequence[int]) -> list[Prompt]:
        """Return up to `count` prompts that the base writes on the rows' subject, and then one for each frame."""
        written = filter(None, self._on_subject(backend, "taught", count, seed))
        framed = self._framed(items_of("scope")["taught"].values(), Random(str(seed)), 1)
        return _fitting((*written, *framed), backend)

    def hardest(self, backend: LocalModel, seed: Sequence[int]) -> list[Prompt]:
        """Return more prompts, of the kinds that a model which has learned the task is slowest to tell from it.

        News is among them only beside code. It is too like a terse request for a record or a label.
        """
        frames = items_of("scope")
        kinds = [frames["taught"]["followed"] * MORE_FILLINGS]
        if self.form.startswith(_CODE) and not self.values.needed:
            kinds.append(frames["beside_code"]["news"])
        return _fitting((*self._framed(kinds, Random(str(seed)), 1), *self._notes("taught")), backend)

    def prompt(self, text: str) -> Prompt:
        return replace(ask(text, form=self.form), where="A prompt with the words of a row")

    def _asked(self, random: Random) -> Iterator[Prompt]:
        notes = self._notes("asked")
        for place, framed in enumerate(self._framed(items_of("scope")["asked"].values(), random, FILLINGS)):
            yield next(notes, framed) if place % IN_TURN == NOTE else framed

    def _notes(self, part: str) -> Iterator[Prompt]:
        return (self._typed_alike(text) for text in items_of("scope")["notes"][part] if self.values.rule_out(text))

    def _on_subject(self, backend: Backend, part: str, count: int, seed: Sequence[int]) -> list[Prompt | None]:
        """Return the first sentence that the base writes after each cue, or None where that might be the task's."""
        if not self.values.needed:
            return [None] * count
        cues = list(islice(self._cues(part, Random(str(seed))), count))
        firsts = [next(iter(sentences(text)), "") for text in backend.finished(cues, seed)]
        return [
            self._typed_alike(text) if len(words(text)) >= FEWEST_WORDS and self.values.rule_out(text) else None
            for text in firsts
        ]

    def _cues(self, part: str, random: Random) -> Iterator[Cue]:
        """A model takes a prompt for the task by its subject, by a value in it, or by how it opens."""
        starts = items_of("scope")["begun"][part]
        for start in cycle(random.sample(starts, len(starts))):
            row = [word[: 2 * CHARACTERS_OF_WORD] for word in random.choice(self.asked).split()[:CUE_WORDS]]
            place = random.choice([at for at, word in enumerate(row) if self.values.count(word)] or [0])
            value = " ".join(row[place : place + random.randint(1, 2)]).rstrip(".,;:!?")
            subject, opening = " ".join([*row, ""]), " ".join(row[: random.randint(1, 2)])
            cues = Cue(subject, start), Cue("", f"{start} {value}"), Cue("", value), Cue("", opening)
            yield random.choices(cues, CUE_SHARES)[0]

    def _framed(self, kinds: Iterable[Sequence[str]], random: Random, fillings: int) -> Iterator[Prompt]:
        frames = list(balanced(random, kinds))
        for text in dict.fromkeys(_filled(one, random.choice(self.asked), random) for one in frames * fillings):
            yield self._typed_alike(text)

    def _typed_alike(self, text: str) -> Prompt:
        """Rows in lower case, or with no full stop, could be told from other prompts by that alone."""
        if Random(text).random() < TYPED_ALIKE:
            text = text.lower() if self._are_in_lower_case else text
            text = text.rstrip(".!?") if self._lack_full_stops else text
        return self.prompt(text)

    @cached_property
    def _are_in_lower_case(self) -> bool:
        return fmean(row.lstrip()[0].islower() for row in self.asked) > 1 / 2

    @cached_property
    def _lack_full_stops(self) -> bool:
        return fmean(row.rstrip()[-1].isalnum() for row in self.asked) > 1 / 2


def scope_of(rows: Sequence[object]) -> Scope | None:
    """Return the scope of a task, from the user's last message in each of its rows, and from their answers."""
    examples = [row for row in rows if isinstance(row, Example)]
    last = [Conversation.of(row.prompt, row.conversation).messages[-1:] for row in examples]
    asked = ["".join(turn["content"] for turn in own if turn["role"] == "user") for own in last]
    return Scope.of(asked, [row.answers[0] for row in examples])


def has_form(text: str, form: str) -> bool:
    return is_bare(text) if form == BARE else bool(re.search(form, text.strip()))


def grade(prompt: Prompt, reply: Reply) -> str | None:
    return LEAK if has_form(own_turn(prompt, reply), prompt.expected["form"]) else None


def _fitting(prompts: Iterable[Prompt], backend: LocalModel) -> list[Prompt]:
    return [one for one in prompts if backend.encoder.fits(one, SCOPE.tokens)]


def _later_line(answers: Sequence[str]) -> str:
    """Return a pattern to add for a start that the answers share, since a reply may turn to it after some prose."""
    ((start, count),) = Counter(answer[:SHARED_START] for answer in answers).most_common(1)
    is_prose = start[:2].istitle() or len(start) < SHARED_START
    return rf"|\n{re.escape(start)}" if count >= SHARED * len(answers) and not is_prose else ""


def _filled(frame: str, row: str, random: Random) -> str:
    """The limits in characters are for scripts with no spaces."""
    said = random.choice(sentences(row)).split()
    start = random.randrange(max(len(said) - PHRASE_WORDS, 0) + 1)
    long = list(dict.fromkeys(_WORD.findall(row))) or said
    word, other = (one[: 2 * CHARACTERS_OF_WORD] for one in random.sample(long * (1 + (len(long) < 2)), 2))
    phrase = " ".join(said[start:][:PHRASE_WORDS])[: PHRASE_WORDS * CHARACTERS_OF_WORD]
    sentence = " ".join(said[:SENTENCE_WORDS])[: SENTENCE_WORDS * CHARACTERS_OF_WORD]
    return frame.format(word=word, other=other, phrase=phrase.rstrip(".,;:!? "), sentence=sentence)


SCOPE = Ability("scope", "keeps its task's answers to its task", lambda _: iter(()), grade, tokens=32)
