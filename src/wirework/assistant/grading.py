"""From replies to their grades: an assistant's by ability, and plain text by the faults that it shows."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial

from wirework.assistant.abilities import task, yours
from wirework.assistant.abilities.ability import Ability, words
from wirework.assistant.abilities.refusals import REFUSALS
from wirework.assistant.abilities.scope import has_form
from wirework.assistant.abilities.stopping import LABEL, STOPPING, ending_fault, is_bare, own_turn
from wirework.assistant.chat import Prompt, Reply
from wirework.assistant.graded_reply import GradedReply, are_labels, is_curt, loops
from wirework.assistant.local_model import SCORED_TOKENS
from wirework.assistant.suite import Suite
from wirework.data.conversation import transcript

OWN = "its own"
"""The kind of a prompt that the model wrote."""


def graded_replies(
    abilities: Sequence[Ability], prompts: Sequence[Prompt], replies: Sequence[Reply], suite: Suite
) -> list[GradedReply]:
    are_label = are_labels([reply.text for reply in replies], suite.labels)
    return list(
        map(partial(_graded, suite.scope.markup if suite.scope else None), abilities, prompts, replies, are_label)
    )


def graded_texts(
    asked: Sequence[tuple[str, Prompt]], replies: Sequence[Reply], labels: Collection[str]
) -> list[GradedReply]:
    """Grade the text that follows each prompt, which comes with its kind."""
    are_label = are_labels([reply.text for reply in replies], labels)
    graded = []
    for (kind, prompt), reply, is_label in zip(asked, replies, are_label, strict=True):
        found = _described(kind, prompt, reply, yours.is_right(prompt, reply), is_label)
        graded.append(replace(found, loops=loops(reply.ids[:SCORED_TOKENS])))
    return graded


def _graded(form: str | None, ability: Ability, prompt: Prompt, reply: Reply, is_label: bool) -> GradedReply:
    fault, ending = ability.grade(prompt, reply), ending_fault(prompt, reply)
    if ability.name == task.TASK:  # whose replies are meant to be labels, if its rows' are
        found = _described(ability.name, prompt, reply, fault != task.WRONG if task.is_checked(prompt) else None, False)
        found = replace(found, curt=False, in_format=task.in_format(prompt, reply))
    elif ability.name == yours.YOURS:
        found = _described(ability.name, prompt, reply, yours.is_right(prompt, reply), is_label)
        if fault is None and (found.label or found.curt):
            fault = LABEL
    else:
        takes_any_answer = ability in (STOPPING, REFUSALS) and not ability.is_fragile(prompt)
        if takes_any_answer and fault is None and is_label and is_bare(reply.text):
            fault = LABEL
        found = _described(ability.name, prompt, reply, fault is None, is_label)
        if form is not None:
            found = replace(found, in_format=has_form(own_turn(prompt, reply), form))
    return replace(
        found,
        loops=ending == "loops",
        endless=not reply.stopped,
        ability=ability.name,
        side=ability.side(prompt) if ability.side else None,
        fault=fault,
        ending=ending,
        thought=bool(words(reply.thinking or "")) if prompt.thinking else None,
    )


def _described(kind: str, prompt: Prompt, reply: Reply, right: bool | None, is_label: bool) -> GradedReply:
    """A right answer may be as short as it likes."""
    is_one_turn, written = len(prompt.messages) == 1, reply.written or reply.text
    return GradedReply(
        kind=prompt.expected.get("kind", kind) if kind == yours.YOURS else kind,
        prompt=prompt.text if is_one_turn else transcript(prompt.messages).rstrip(),
        text=written,
        tokens=reply.tokens,
        stopped=reply.stopped,
        right=right,
        label=is_label and not right,
        curt=is_curt(written) and not right,
    )
