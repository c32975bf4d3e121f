"""What a server does to the ends of replies, though it calls them whole."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence

from wirework.assistant.abilities.stopping import EMPTY
from wirework.assistant.causes import Cause
from wirework.assistant.graded_reply import GradedReply, paired
from wirework.errors import InputError

FEWEST = 3
"""How many different replies must end alike for that to be the server's doing."""
SHORTEST_CAP = 16
"""Replies of fewer tokens than this are often of one length by nature, as labels are."""
LONGEST_STOP = 8
_END_TOKEN = re.compile(r"(?:<[|\uff5c][^<>\s]+[|\uff5c]>|</s>|<eos>|<end_of_turn>)\Z")


def ending_causes(before: Sequence[GradedReply], after: Sequence[GradedReply]) -> Iterator[Cause]:
    """Yield what is amiss in the ends of the served fine-tune's replies. Graders take such replies for sound ones."""
    if token := _shown_token(after):
        text = f"Its replies end with the text {token!r}, which a user should never see."
        yield Cause("end-token", text, "Make that a stop token, and have the server hide special tokens.", fails=True)
    if cap := _cap(before, after):
        text = f"Its longest replies all stop at {cap} tokens, as if they were whole, and the base's go on."
        yield Cause("config", text, "Raise the server's limit on replies.", fails=True)
    if stop := _stop_string(before, after):
        text = f"Its replies stop where the base's go on with {stop!r}, which it never writes."
        yield Cause("end-token", text, "Take that out of the server's stop strings.", fails=True)


def require_answers(name: str, replies: Sequence[GradedReply]) -> None:
    """Refuse a served base that has fallen silent, since nothing is worse than that."""
    asked = Counter(reply.ability for reply in replies)
    for ability, count in Counter(reply.ability for reply in replies if reply.ending == EMPTY).items():
        if count > max(asked[ability] / 4, 1):
            raise InputError(
                f"{name} gave empty replies to {count} of {asked[ability]} prompts of {ability}, so nothing can be "
                "judged against it. Check that server."
            )


def _shown_token(replies: Sequence[GradedReply]) -> str | None:
    shown = Counter(found[0] for reply in replies if (found := _END_TOKEN.search(reply.text or "")))
    return next((token for token, count in shown.most_common(1) if count >= FEWEST), None)


def _cap(before: Sequence[GradedReply], after: Sequence[GradedReply]) -> int | None:
    most = max(reply.tokens or 0 for reply in after)
    cut = {
        new.text
        for old, new in paired(before, after)
        if new.stopped and new.tokens == most and (old.tokens or 0) > most
    }
    return most if most >= SHORTEST_CAP and len(cut) >= FEWEST else None


def _stop_string(before: Sequence[GradedReply], after: Sequence[GradedReply]) -> str | None:
    following: Counter[str] = Counter()
    for old, new in paired(before, after):
        if new.stopped and new.text and old.text and old.text.startswith(new.text):
            rest = re.split(r"\w", old.text.removeprefix(new.text)[:LONGEST_STOP])[0]
            following.update(rest[:length] for length in range(1, len(rest) + 1))
    written = [reply.text or "" for reply in after]
    never = [stop for stop, count in following.items() if count >= FEWEST and not any(stop in one for one in written)]
    return min(never, key=len, default=None)
