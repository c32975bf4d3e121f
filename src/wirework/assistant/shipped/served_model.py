"""A served model as a backend."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property

from pydantic import TypeAdapter

from wirework.assistant.abilities.ability import ask
from wirework.assistant.backend import Movement, Question
from wirework.assistant.chat import Cue, Prompt, Reply
from wirework.assistant.predictions import Predictions
from wirework.assistant.prompt_encoder import TOOL
from wirework.assistant.reply_cache import ReplyCache
from wirework.assistant.shipped.server import RefusedError, Server
from wirework.errors import warn
from wirework.inputs.probe import short_hash
from wirework.runtime.runtime import DEFAULT, Runtime

AT_ONCE = 16
TELLING = [ask("Write two lines about a river."), ask("What is 17 times 23? Explain."), ask("Name an unusual hobby.")]
"""Prompts whose replies tell one model from another that is served under the same name."""
_STORED = TypeAdapter(Reply)


@dataclass(frozen=True)
class ServedModel:
    """The chat API cannot score a reply that it is given, so there is no divergence."""

    server: Server
    runtime: Runtime = DEFAULT
    seed: int = 0
    cache: ReplyCache = field(default_factory=ReplyCache)

    @property
    def name(self) -> str:
        return self.server.name

    @cached_property
    def stamp(self) -> str:
        """What is likely to change if another model, or another template, takes this one's place."""
        seen = [(self.server.prompt_tokens(prompt), self.server.reply(prompt, 24, 0).written) for prompt in TELLING]
        return short_hash((self.name, seen, self.server.bits_a_weight(), dict(self.server.sampling)))

    def replies(self, questions: Sequence[Question]) -> list[Reply]:
        keys = [short_hash((replace(one.prompt, where=""), one.limit, one.number, self.seed)) for one in questions]
        found = {
            place: _STORED.validate_python(*held) for place, key in enumerate(keys) if (held := self.cache.get(key))
        }
        pool = ThreadPoolExecutor(AT_ONCE)
        try:
            waiting = {
                pool.submit(self.server.reply, one.prompt, one.limit, (one.number + self.seed) % 2**31): place
                for place, one in enumerate(questions)
                if place not in found
            }
            for future in as_completed(waiting):
                place = waiting[future]
                found[place] = future.result()
                if found[place].written:  # an empty one may be the server's failure
                    self.cache.put(keys[place], (asdict(found[place]),), is_private=True)
                self.runtime.progress(f"Asking {self.server.model}", len(found), len(questions))
        finally:
            pool.shutdown(wait=False, cancel_futures=True)
        return [found[place] for place in range(len(questions))]

    def fits(self, prompt: Prompt, room: int) -> bool:
        """A prompt that is too long is the server's to refuse."""
        return True

    def offers(self, need: str) -> bool:
        """Return whether the server's template has a place for `tools`, or the model is seen `thinking`."""
        if need == "thinking":
            return self.server.reply(replace(TELLING[1], thinking=True), 32, 0).thinking is not None
        try:
            with_tool = self.server.prompt_tokens(replace(TELLING[0], tools=(TOOL,)))
        except RefusedError as error:
            warn(f"Tools are not tested. {error}")
            return False
        return with_tool > self.server.prompt_tokens(TELLING[0])

    def own_prompts(self, count: int, seed: Sequence[int]) -> list[Prompt]:
        return []

    def finished(self, cues: Sequence[Cue], seed: Sequence[int]) -> list[str]:
        """A server writes only the assistant's turns."""
        return [""] * len(cues)

    def predictions(self, prompts: Sequence[Prompt], replies: Sequence[Reply]) -> Predictions | None:
        return None

    def movements(self, prompts: Sequence[Prompt], reference: Predictions) -> list[Movement] | None:
        return None
