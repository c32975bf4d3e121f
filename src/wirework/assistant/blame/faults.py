"""The faults to find the teachers of. Each is some bad replies, with a better one beside each."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from wirework.assistant.abilities.ability import ask
from wirework.assistant.abilities.stopping import own_turn
from wirework.assistant.abilities.task import TASK
from wirework.assistant.backend import Question
from wirework.assistant.chat import Prompt, Reply
from wirework.assistant.diff import Diff
from wirework.assistant.local_model import SCORED_TOKENS, LocalModel
from wirework.assistant.plan import prompt_of
from wirework.assistant.reply_change import REPLIES
from wirework.assistant.shown_replies import BeforeAndAfter, most_changed
from wirework.assistant.snapshot import Snapshot
from wirework.assistant.suite import Suite
from wirework.data.prompts import PromptRow
from wirework.data.tokens import Pair, Tokens
from wirework.model.change.weight_change import WeightChange

MOST_REPLIES = 8
"""How many of an ability's faulty replies stand for its fault."""
REPLY_TOKENS = 128
OF_BETTER, OF_BAD = 2, 24
"""How many tokens of each reply count, from where they part. More of the better one would teach the base's manner."""


@dataclass(frozen=True)
class Contrast:
    prompt: Prompt
    bad: Reply
    good: Reply

    def pairs(self, backend: LocalModel) -> tuple[Pair, Pair] | None:
        """Return the better reply and the bad one from where they part, if they do.

        A reply that is sound until it writes the next turn is set against ending there.
        """
        good, own = self.good, own_turn(self.prompt, self.bad)
        if backend.chat and own != self.bad.text and own.strip():
            good = Reply(own.rstrip(), True, 0)
        (asked,) = backend.pairs([self.prompt], REPLY_TOKENS)
        room = backend.encoder.max_tokens - len(asked.prompt)
        replies = [_tokens(reply, backend)[:room] for reply in (good, self.bad)]
        shared = next((at for at, both in enumerate(zip(*replies, strict=False)) if both[0] != both[1]), None)
        if shared is None:
            return None
        start = asked.prompt + replies[0][:shared]
        better, bad = replies[0][shared:][:OF_BETTER], replies[1][shared:][:OF_BAD]
        return replace(asked, prompt=start, answers=(better,)), replace(asked, prompt=start, answers=(bad,))


Faults = dict[str, list[Contrast]]
"""By the name of the ability, or of the kind of the user's prompts."""


def of_diff(change: Diff, tuned: Snapshot, suite: Suite) -> Faults:
    """Return a fault for each ability that fell. A plain model, or one that is only worse for moving, has one."""
    prompts = {
        id(reply): prompt
        for name in suite.sections
        for reply, prompt in zip(tuned.of(name), suite.asked(name, tuned.of(name)), strict=False)
    }

    def contrast(pair: BeforeAndAfter) -> Contrast:
        prompt = prompts.get(id(pair.after)) or replace(ask(pair.after.prompt), is_opening=True)
        bad, good = (Reply(one.text or "", bool(one.stopped), one.tokens or 0) for one in (pair.after, pair.before))
        return Contrast(prompt, bad, good)

    pairs = most_changed(change.replies)
    fallen = [name for name in change.fallen if name != TASK]
    chosen = {name: [pair for pair in pairs if pair.shows_fall_of(name)] for name in fallen}
    if not chosen and not change.passed:
        chosen = {REPLIES: pairs}
    return {name: list(map(contrast, own[:MOST_REPLIES])) for name, own in chosen.items() if own}


def of_prompts(rows: Sequence[PromptRow], backend: LocalModel, change: WeightChange) -> Faults:
    """Return a fault for each kind of the user's prompts. A reply that a row does not give is the model's likeliest."""
    prompts = [replace(prompt_of(row, backend.chat), thinking=False) for row in rows]
    limit = REPLY_TOKENS if backend.chat else SCORED_TOKENS

    def replies(share: float, given: Sequence[Sequence[str]]) -> list[Reply]:
        change.scale(share)
        questions = [Question(prompt, limit, 0) for prompt, own in zip(prompts, given, strict=True) if not own]
        written = iter(replace(backend, greedy=True).replies(questions))
        return [_given(row, own[0], backend) if own else next(written) for row, own in zip(rows, given, strict=True)]

    good = replies(0, [row.example.answers for row in rows])
    bad = replies(1, [row.example.wrong for row in rows])
    faults: Faults = defaultdict(list)
    for row, contrast in zip(rows, map(Contrast, prompts, bad, good), strict=True):
        faults[row.kind].append(contrast)
    return dict(faults)


def _given(row: PromptRow, text: str, backend: LocalModel) -> Reply:
    encoder = backend.encoder.templated if backend.chat else backend.encoder.plain
    ids = encoder.alone(replace(row.example, answers=(text,), wrong=(), counterfactual=None)).answers[0]
    return Reply(text, backend.chat, len(ids), ids=ids + (() if backend.end is None else (backend.end,)))


def _tokens(reply: Reply, backend: LocalModel) -> Tokens:
    end = backend.end if backend.chat else min(backend.ends, default=None)
    return reply.ids or backend.encoder.plain.ids(reply.text) + ((end,) if reply.stopped and end is not None else ())
