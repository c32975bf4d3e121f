"""What a diff comes to, in plain words."""

from collections.abc import Callable, Sequence

from wirework.assistant.abilities.task import TASK
from wirework.assistant.abilities.yours import YOURS
from wirework.assistant.diff import Diff
from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.reply_change import FEW
from wirework.text import listed

NAMED = 3
"""The most probes that a sentence gives figures for."""


def headline(change: Diff, model: str = "The fine-tune") -> str:
    """Return the verdict in one sentence. An assistant's all-clear names what went untested."""
    replies = change.replies
    if replies is None or not change.abilities:
        return _of_text_and_probes(change)
    if change.worse:
        names = replies.named("worse") + [one.probe for one in change.worse if one is not replies]
        return f"{model} got worse at {_named(names)}." if names else f"{model}'s replies got worse: {replies.text}."
    unsure = [name for name, one in change.abilities.items() if one.is_unsure and not one.is_allowed]
    if change.is_undecided:
        where = f" at {_named(unsure)}" if unsure else ""
        return f"{model} looks worse{where}, but there are too few prompts to tell."
    said = "Nothing else got worse" if _allowed(change) else "Nothing got worse"
    if better := replies.named("better"):
        said += f", and it is better at {_named(better)}"
    untested = replies.named("untested")
    said += f"; {_named(untested)} went untested." if untested else "."
    return f"It got worse at {_named(_allowed(change))}, as you allowed, and n{said[1:]}" if _allowed(change) else said


def details(change: Diff) -> list[str]:
    """Return a sentence for each of an assistant's abilities or probes that fell, and on how far it moved."""
    replies = change.replies
    if replies is None or not change.abilities:
        return []
    fallen = [one for one in change.abilities.values() if one.has_fallen]
    found = [f"{'Perhaps i' if one.is_unsure else 'I'}{one.text[1:]}." for one in fallen]
    found += [f"On {one.probe}: {one.text}." for one in change.worse if one is not replies]
    if replies.knows_nothing and replies.divergence is not None:
        found.append(
            "Neither model can answer everyday questions, so the fine-tune is also judged by how far it moved."
        )
    elif not change.worse and (changed := replies.named("changed")):
        found.append(f"It words its replies differently in {_named(changed)}, which is no fault.")
    return found


def finding(change: Diff, model: str = "The fine-tune") -> str:
    return " ".join([headline(change, model), *details(change)])


def of_task(change: Diff) -> str:
    """Say whether the model does its task, keeps its format, and ends its replies to it."""
    pairs = [pair for pair in change.replies.pairs if pair[1].ability == TASK] if change.replies else []
    checks: dict[str, Callable[[GradedReply], bool | None]] = {
        "are right": lambda reply: reply.right,
        "keep the format": lambda reply: reply.in_format,
        "end as they should": lambda reply: reply.ending is None,
    }
    parts = []
    for phrase, check in checks.items():
        if checked := [pair for pair in pairs if check(pair[1]) is not None]:
            before, after = (sum(bool(check(pair[side])) for pair in checked) for side in (0, 1))
            among = "" if len(checked) == len(pairs) else f" of {len(checked)}"
            parts.append(f"{after}{among} {phrase} ({before} before)")
    return f"Of {len(pairs)} replies to the task, {listed(parts)}." if parts else ""


def _named(abilities: Sequence[str]) -> str:
    return listed([{YOURS: "your prompts", TASK: "the task"}.get(name, name) for name in abilities])


def _allowed(change: Diff) -> list[str]:
    return [name for name, one in change.abilities.items() if one.is_allowed and one.has_fallen]


def _of_text_and_probes(change: Diff) -> str:
    count = len(change.probes)
    worse = [one for one in change.worse if one is not change.replies]
    if not change.has_compared:
        return ""
    if change.replies and change.is_undecided:
        harms = "; ".join(phrase for phrase, _ in change.replies.harms)
        return f"The model's replies look worse ({harms}), but it takes {FEW} prompts to tell."
    if not change.worse:
        places = [f"in the model's replies ({change.replies.text})"] if change.replies else []
        if count:
            places.append(f"on any of the {count} probes" if count > 1 else f"on {change.probes[0].probe}")
        return f"Nothing got detectably worse {', or '.join(places)}."
    sentences = []
    if change.replies and change.worse[0] is change.replies:
        sentences.append(f"The model's replies got worse: {change.replies.text}.")
    if worse:
        with_figures = 0 if sentences else NAMED
        names = [f"{one.probe} ({one.text})" for one in worse[:with_figures]]
        named = listed([*names, *(one.probe for one in worse[with_figures:])])
        sentences.append(
            f"{len(worse)} of {count} probes got worse: {named}." if count > 1 else f"It got worse at {named}."
        )
    return " ".join(sentences)
