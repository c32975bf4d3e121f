"""What one model said to one suite of prompts, with the grades."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from zlib import crc32

from wirework.assistant.abilities.ability import Ability, ask
from wirework.assistant.abilities.scope import SCOPE
from wirework.assistant.abilities.stopping import ending_fault
from wirework.assistant.abilities.task import TASK
from wirework.assistant.abilities.yours import YOURS
from wirework.assistant.backend import Backend, Movement, Question
from wirework.assistant.chat import Prompt, Reply
from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.grading import OWN, graded_replies, graded_texts
from wirework.assistant.local_model import SCORED_TOKENS, STREAM
from wirework.assistant.predictions import Predictions
from wirework.assistant.suite import Suite
from wirework.errors import InputError, option
from wirework.tracking.measurement import Measurement

ROOM_FOR_ANSWER = 96
"""How much of a plain model's text is read where it is checked for an answer."""
SLACK = 64
"""A reply may take twice the tokens of the reference's, and this many more, before it counts as never ending."""
LONGER = 2
"""A reply that was cut too soon gets this many times its ability's limit more."""
MANY_CUT = 0.1
ENDINGS_COUNT = ("stopping", YOURS, TASK)
SCORED_PROMPTS = 6
"""On how many of each built-in ability's prompts divergence is read."""


@dataclass(frozen=True)
class Snapshot:
    """One model's replies and grades. It knows nothing of steps or training.

    Attributes:
        replies: What it said to each prompt.
        probes: How it did on each probe's rows, by the probe's name.
        untested: Why some abilities were not asked for. It is None where the replies are not graded by ability.
        predictions: For a reference, what it expected along its replies, against which later models are scored.
    """

    replies: tuple[GradedReply, ...] = ()
    probes: Mapping[str, Measurement] = field(default_factory=dict)
    untested: Mapping[str, str] | None = None
    predictions: Predictions | None = None

    def of(self, ability: str) -> list[GradedReply]:
        return [reply for reply in self.replies if reply.ability == ability]


def snapshot(backend: Backend, suite: Suite, reference: Snapshot | None = None) -> Snapshot:
    """Ask a model the first prompts of the suite. With no `reference`, this model is one."""
    predictions = reference.predictions if reference else None
    if reference is None:
        own = backend.own_prompts(suite.own, (suite.seed, STREAM))
    else:
        own = [replace(ask(text), is_opening=True) for text in (predictions.own_prompts if predictions else ())]
    counts = suite.counts_at(0)
    asked = [(name, prompt) for name, count in counts.items() for prompt in suite.sections[name].prompts[:count]]
    asked += [(OWN, prompt) for prompt in own]
    if not asked:
        raise InputError(f"{backend.name} writes no text from its start token. Give {option('prompts')}.")
    places = _scored_places([name for name, _ in asked])
    scored = [asked[place][1] for place in places]

    replies: list[Reply] = []
    if reference and not suite.generate:
        graded = [GradedReply(kind=one.kind, prompt=one.prompt) for one in reference.replies]
    elif suite.untested is None:
        replies = backend.replies([Question(prompt, _room(prompt), place) for place, (_, prompt) in enumerate(asked)])
        graded = graded_texts(asked, replies, suite.labels)
    else:
        replies, graded = _answered(backend, suite, Snapshot(), counts, reference)

    movements: list[Movement] | None = None
    is_scored = reference is None and suite.reads_divergence
    if is_scored and (predictions := backend.predictions(scored, [replies[place] for place in places])):
        predictions = replace(predictions, own_prompts=[prompt.text for prompt in own])
        movements = [Movement(0, ())] * len(scored)
    elif predictions:
        movements = backend.movements(scored, predictions)
    for place, movement in zip(places, movements or (), strict=False):
        graded[place] = replace(graded[place], divergence=movement.divergence, moved=movement.spans)
    return Snapshot(tuple(graded), untested=suite.untested, predictions=None if reference else predictions)


def extended(
    taken: Snapshot, backend: Backend, suite: Suite, counts: Mapping[str, int], reference: Snapshot | None = None
) -> Snapshot:
    """Ask more prompts, until the snapshot has this many of each ability."""
    return replace(taken, replies=(*taken.replies, *_answered(backend, suite, taken, counts, reference)[1]))


def _scored_places(names: Sequence[str]) -> list[int]:
    """Return the places of the prompts on which divergence is read. None depends on the task's rows."""
    return [
        place
        for place, name in enumerate(names)
        if name in (YOURS, OWN) or (name not in (TASK, SCOPE.name) and place - names.index(name) < SCORED_PROMPTS)
    ]


def _room(prompt: Prompt) -> int:
    is_checked = prompt.where and prompt.expected.keys() - {"kind"}
    return ROOM_FOR_ANSWER if is_checked else SCORED_TOKENS


def _answered(
    backend: Backend, suite: Suite, taken: Snapshot, counts: Mapping[str, int], reference: Snapshot | None
) -> tuple[list[Reply], list[GradedReply]]:
    """Return whole replies to the prompts that the snapshot lacks, and their grades."""
    abilities, questions, before = [], [], []
    for name, count in counts.items():
        section, earlier = suite.sections[name], reference.of(name) if reference else None
        first = len(taken.of(name))
        prompts = (suite.asked(name, earlier) if earlier else section.prompts)[first:count]
        if suite.scope and name == SCOPE.name and not earlier:
            prompts = suite.scope.to_ask(backend, prompts, (suite.seed, STREAM, 2, first))
        for place, prompt in enumerate(prompts, first):
            limit = section.ability.tokens
            if earlier:
                before.append(earlier[place])
                limit = max(limit, _well_past(earlier[place]))
            abilities.append(section.ability)
            questions.append(Question(prompt, limit, crc32(f"{name} {place}".encode())))
    replies = backend.replies(questions)
    at_limit = [place for place, one in enumerate(questions) if replies[place].tokens >= one.limit]
    unfinished = [place for place in at_limit if ending_fault(questions[place].prompt, replies[place]) == "never ends"]
    if cut := _cut_too_soon(abilities, unfinished, replies, before):
        limits = {place: questions[place].limit + LONGER * abilities[place].tokens for place in cut}
        longer = [replace(questions[place], limit=limit, begun=replies[place].ids) for place, limit in limits.items()]
        for place, reply in zip(cut, backend.replies(longer), strict=True):
            replies[place] = reply
    return replies, graded_replies(abilities, [one.prompt for one in questions], replies, suite)


def _well_past(before: GradedReply) -> int:
    tokens = before.tokens or 0
    return 2 * tokens + SLACK if before.stopped else tokens


def _cut_too_soon(
    abilities: Sequence[Ability], cut: Sequence[int], replies: Sequence[Reply], before: Sequence[GradedReply]
) -> list[int]:
    """Return those of the replies that were `cut` at the limit which need more room, to tell wordy from endless.

    A later model's do where many ran past replies that the reference ended. The reference's do where most of an
    ability's were cut and endings count there, unless it seldom ends anything, as a model that is no assistant.
    """
    if before:
        newly = [place for place in cut if before[place].stopped]
        return newly if len(newly) >= MANY_CUT * len(replies) else []
    if sum(reply.stopped for reply in replies) < len(replies) / 4:
        return []
    names = [ability.name for ability in abilities]
    asked, unfinished = Counter(names), Counter(names[place] for place in cut)
    return [
        place for place in cut if names[place] in ENDINGS_COUNT and unfinished[names[place]] > asked[names[place]] / 2
    ]
