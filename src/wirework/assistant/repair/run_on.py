"""A sound reply that goes on to write the next turn should have ended there.

Only those few tokens are taught. Along the whole reply they would count for little, and the base would not end it.
"""

from collections.abc import Sequence

from wirework.assistant.abilities.stopping import own_turn
from wirework.assistant.chat import Prompt, Reply
from wirework.assistant.local_model import LocalModel
from wirework.assistant.repair.tone import tokens_within
from wirework.data.tokens import Encoder, Pair
from wirework.engine.divergence import Texts, recorded


def next_turn(prompt: Prompt, reply: Reply, encoder: Encoder, opening: int) -> slice | None:
    """Return the tokens from the end of a reply's own turn to the first mark of the next.

    There are none if it writes no such turn, or says no more than its `opening` tokens before it.
    """
    own, pieces = own_turn(prompt, reply), encoder.pieces(reply.ids)
    if own == reply.text or own not in reply.written:
        return None
    end = tokens_within(pieces, reply.written[: reply.written.index(own) + len(own)])
    if end <= opening:
        return None
    mark = next((place for place in range(end, len(pieces)) if pieces[place].strip()), end)
    return slice(end, mark + 1)


def ended(backend: LocalModel, pairs: Sequence[Pair]) -> list[Texts]:
    """Return each with the end certain at its first token, and at the others what the model expects now."""
    found = []
    for text in recorded(backend.model, pairs, backend.runtime).each() if pairs else ():
        if backend.end is not None:
            first, rest = text.start_of(0, 0, backend.end).recording, text.recording
            rest.tokens[0], rest.log_probs[0] = first.tokens[0], first.log_probs[0]
        found.append(text)
    return found
