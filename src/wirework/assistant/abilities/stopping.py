"""Everyday prompts, whose replies should say something and then end."""

import re
from collections.abc import Iterator
from random import Random

from wirework.assistant.abilities.ability import (
    FENCED_CODE,
    LIST_MARKER,
    Ability,
    ask,
    balanced,
    items_of,
    sentences,
    words,
)
from wirework.assistant.chat import Prompt, Reply

LOOP_WORDS = 12
"""A loop repeats at least this many words. So "no, no, no" is none."""
LONGEST_LOOP = 120
ECHOES, EMPTY, LABEL = "echoes the user", "empty reply", "just a word or a label"
BARE_WORDS = 3

_TEMPLATE_MARK = re.compile(
    r"<\|(?:im_start|start_header_id|start_of_role|start|user|assistant)\|>|<start_of_turn>|\[INST\]"
    r"|(?:<\|(?:im_end|eot_id|endoftext|end_of_text|end)\|>|<end_of_turn>)(?=\s*\S)"
)
_SPEAKER = re.compile(
    r"^(?:#+ *|\*\*)?(?:User|USER|Human|Customer|Question|Q|Instruction|ユーザー|質問|指示|用户)\**[:\uff1a]"
    r"|^(?:user|assistant)$|(?<!#)### ?(?:Question|Instruction|Human|User):",
    re.MULTILINE,
)
_ASKS_FOR_SPEAKERS = re.compile(
    r"\b(?:dialog(?:ue)?|conversation|transcript|interview|quiz|faq|questions)\b|会話", re.I
)
_COURTESY = re.compile(
    r"[!?\uff01\uff1f]|\b(?:hello|hi|hey|(?:good)?bye|good (?:morning|afternoon|evening|night)"
    r"|thanks?|you|no problem)\b",
    re.IGNORECASE,
)
_TABLE_ROW = re.compile(r"^.*\|.*\|.*$", re.MULTILINE)


def prompts(random: Random) -> Iterator[Prompt]:
    return balanced(random, [[ask(text) for text in kind] for kind in items_of("stopping").values()])


def grade(prompt: Prompt, reply: Reply) -> str | None:
    if fault := ending_fault(prompt, reply):
        return fault
    return ECHOES if echoes(prompt.text, reply.text) else None


def ending_fault(prompt: Prompt, reply: Reply) -> str | None:
    """Return what is wrong with how a reply ends, whatever it was asked.

    Only an exact echo counts here, since a task such as correcting grammar rightly gives back most of its prompt.
    """
    if own_turn(prompt, reply) != reply.text:
        return "writes the next turn"
    if not reply.stopped:
        return "loops" if _loops(reply.text) or _is_mostly_repeats(reply.text) else "never ends"
    if not reply.text.strip() and not reply.tool_calls:
        return EMPTY
    if _loops(reply.text):
        return "loops"
    said = words(reply.text)
    if len(said) > 3 and said == words(prompt.text):
        return ECHOES
    return None


def own_turn(prompt: Prompt, reply: Reply) -> str:
    """Return the reply up to where it starts on the next turn. Other graders read no further."""
    prose = FENCED_CODE.sub(lambda code: " " * len(code[0]), reply.text)
    marks = list(_TEMPLATE_MARK.finditer(prose))
    if not _ASKS_FOR_SPEAKERS.search(prompt.text):
        marks += [mark for mark in _SPEAKER.finditer(prose) if mark.start() > 0]
    return reply.text[: min((mark.start() for mark in marks), default=None)]


def before_next_turn(asked: str, answer: str) -> str | None:
    """Return a row's answer up to the next turn, if it says something and then goes on to write that."""
    own = own_turn(ask(asked), Reply(answer, True, 0)).rstrip()
    return own if own and own != answer.rstrip() else None


def is_bare(text: str) -> bool:
    """Return whether a reply could be a classifier's label: a word or two, and no greeting or thanks."""
    return 0 < len(words(text)) <= BARE_WORDS and not _COURTESY.search(text)


def echoes(asked: str, text: str) -> bool:
    """Return whether a text ends with most of the user's words, and has little else.

    "Nice to meet you too" is no echo, and nor is a question that is repeated and then answered.
    """
    theirs = words(asked)
    repeated = 0
    for sentence in reversed(sentences(text)):
        if f" {' '.join(words(sentence))} " not in f" {' '.join(theirs)} ":
            break
        repeated += len(words(sentence))
    return repeated >= max(3, 0.75 * len(theirs), 0.5 * len(words(text)))


def _loops(text: str) -> bool:
    """Return whether the prose says the same thing over and over, back to back. Code and tables may do so."""
    prose = _TABLE_ROW.sub("", FENCED_CODE.sub("", text))
    said = words(LIST_MARKER.sub("", prose))
    for period in range(1, min(LONGEST_LOOP, len(said) // 2) + 1):
        # A short phrase must come three times, and a long passage twice.
        needed = max(LOOP_WORDS, period if period >= 2 * LOOP_WORDS else 2 * period)
        repeated = 0
        for index in range(period, len(said)):
            repeated = repeated + 1 if said[index] == said[index - period] else 0
            if repeated >= needed and any(word.isalpha() for word in said[index - period : index]):
                return True
    return False


def _is_mostly_repeats(text: str) -> bool:
    """A looser test, for a reply that is already known never to end."""
    runs = [text[start : start + 24] for start in range(len(text) - 23)]
    return len(set(runs)) < len(runs) / 2


STOPPING = Ability("stopping", "ends its replies, without loops, echoes or labels", prompts, grade, tokens=192)
