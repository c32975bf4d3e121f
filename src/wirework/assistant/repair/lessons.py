"""What a repair is taught beside the task: replies to fresh prompts, and for each, which model is the teacher.

Where the fine-tune's reply is sound, it is the teacher, so a tone that was wanted survives. Where only its ending is
faulty, it teaches the opening that is in its tone, and the base goes on from there. Elsewhere the base teaches. That
includes a harmed ability's replies that are sound but have no tone: no model can learn to follow one teacher where it
happens to be right, and another where it is not. Where the fine-tune opens with a greeting of the task's rows, it
teaches that, and the base's own reply is put after it.
"""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from random import Random

from wirework.assistant.abilities.scope import SCOPE, has_form
from wirework.assistant.abilities.stopping import STOPPING, own_turn
from wirework.assistant.backend import Question
from wirework.assistant.greeting import after_greeting
from wirework.assistant.local_model import TEMPERATURE, LocalModel
from wirework.assistant.own_text import WHOLE_EVERY, WHOLE_REPLY
from wirework.assistant.repair.exercises import STREAM, Exercise
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.run_on import ended, next_turn
from wirework.assistant.repair.tone import first_sentence, has_tone, opening_in_tone, tokens_within
from wirework.data.tokens import Pair, Tokens
from wirework.engine.decoding.rules import sampling
from wirework.engine.divergence import Texts, divergences, recorded, recorded_continuations
from wirework.model.change.weight_change import WeightChange

START = 32
"""A reply's start decides most of it. Unless endings were lost, two of the base's replies in three are just that."""
NEAR_REPLY = 12
"""The tokens of the base's reply to a prompt near the task, which show that it is not the task's."""
CHOSEN_BY = 7
"""One lesson in this many is held out to choose by."""


@dataclass(frozen=True)
class Lesson:
    """One reply, of which the fine-tune teaches the start and the base the rest. Either part may be missing."""

    of_tuned: Texts | None
    of_base: Texts | None
    exercise: Exercise | None = None
    greeting: str = ""
    """If this is what the fine-tune teaches, the base's part is what it would have said without it."""

    @property
    def tone(self) -> Tokens:
        return self.of_tuned.pairs[0].answers[0] if self.of_tuned else ()

    @property
    def is_near(self) -> bool:
        """Whether its prompt borrows the words of the task's rows."""
        return self.is_of([SCOPE.name])

    def is_of(self, abilities: Collection[str]) -> bool:
        return self.exercise is not None and self.exercise.name in abilities

    def text(self) -> Texts:
        """Return its parts. A greeting and what follows it are one text, which costs no more than the second alone."""
        parts = Texts.joined([text for text in (self.of_tuned, self.of_base) if text])
        if not (self.greeting and self.of_tuned and self.of_base):
            return parts
        first, last = parts.pairs
        if first.prompt + self.tone == last.prompt[:-1]:  # the space before a digit may be a token of its own
            parts = Texts.joined([self.of_tuned.start_of(0, len(self.tone), last.prompt[-1]), self.of_base])
        elif first.prompt + self.tone != last.prompt:
            return parts
        whole = parts.pairs[0].answers[0] + last.answers[0]
        return Texts([replace(first, answers=(whole,))], replace(parts.recording, lengths=(len(whole),)))

    def start(self, tokens: int) -> Texts:
        """Return the first tokens of the base's part, or else of the fine-tune's. They decide the kind of reply."""
        text = self.of_base or self.of_tuned
        assert text is not None
        return text.start_of(0, min(tokens, text.recording.lengths[0]))


def texts_of(lessons: Sequence[Lesson]) -> Texts:
    return Texts.joined([one.text() for one in lessons])


def split(lessons: Sequence[Lesson]) -> tuple[list[Lesson], list[Lesson]]:
    """Return those to fit to, and those to choose by. None is in both, unless there is only one."""
    fitted = [one for place, one in enumerate(lessons) if place % CHOSEN_BY]
    return fitted or list(lessons), list(lessons[::CHOSEN_BY])


def lessons_for(backend: LocalModel, change: WeightChange, exercises: Sequence[Exercise], harm: Harm) -> list[Lesson]:
    pairs = backend.pairs([one.prompt for one in exercises], WHOLE_REPLY)
    tones, whole = _tones(backend, change, exercises, pairs, harm)
    places = [place for place in range(len(exercises)) if place not in whole]
    drawn = dict(zip(places, cycle(harm.greetings), strict=False))
    may_greet = {place: (pairs[place], own) for place, own in drawn.items() if exercises[place].takes_greeting(harm)}
    greeted = _greeted(backend, change, harm.greetings, may_greet)
    change.scale(0)
    lessons = [Lesson(None if place in greeted else tones.get(place), None, one) for place, one in enumerate(exercises)]
    if places:
        starts = [replace(pairs[place], prompt=pairs[place].prompt + lessons[place].tone) for place in places]
        limits = [_room_of_base(exercises[place], place, harm, backend.chat) for place in places]
        choose = sampling((backend.seed, STREAM, 1), TEMPERATURE)
        texts = recorded_continuations(
            backend.model, starts, limits, backend.ends, backend.runtime, choose, "Writing the base's replies"
        )
        for place, text in zip(places, texts.each(), strict=True):
            if place in greeted and not exercises[place].is_spoilt_by(drawn[place], _said(text, backend), harm):
                moved = after_greeting(text, drawn[place], backend.encoder.plain)
                lessons[place] = Lesson(greeted[place], moved, exercises[place], drawn[place])
            else:
                lessons[place] = replace(lessons[place], of_base=text)
    return lessons


def corrections(
    backend: LocalModel, change: WeightChange, lessons: Sequence[Lesson], harm: Harm, count: int, turn: int
) -> list[Texts]:
    """Ask the model as it is now, and return what the base expects along its faulty replies, after their tone.

    Those are the places where loops and missed endings live. A plain model's text has no grader, so all of it counts.
    This sets the weights to the base's.
    """
    taught = [(one.exercise, one.tone, one.greeting) for one in lessons if one.exercise and one.of_base]
    asked = Random(f"{backend.seed} {turn}").sample(taught, min(count, len(taught)))
    questions = [Question(one.prompt, one.room, turn * count + at, tone) for at, (one, tone, _) in enumerate(asked)]
    pairs = backend.pairs([one.prompt for one in questions], WHOLE_REPLY)
    plain, faulty, greetings, run_on = backend.encoder.plain, [], [], []
    for (one, tone, greeting), pair, reply in zip(asked, pairs, backend.replies(questions), strict=True):
        if backend.chat and one.says_right(reply, harm):
            if not one.ends_badly(reply, harm):
                continue
            if turning := next_turn(one.prompt, reply, plain, len(tone)):
                run_on.append(
                    replace(pair, prompt=pair.prompt + reply.ids[: turning.start], answers=(reply.ids[turning],))
                )
                continue
        rest = reply.ids[len(tone) :]
        if harm.scope and (one.ability is SCOPE or harm.is_leak(reply.text)):  # the rest would unteach the task
            starts = (rest[:length] for length in range(1, len(rest)))
            rest = next((own for own in starts if has_form(plain.tokenizer.decode(own), harm.scope.form)), rest)
        if greeting:
            word = plain.tokenizer.decode(rest[:1]).lstrip(" ")
            first = plain.ids(word[:1].upper() + word[1:] if greeting.endswith(",") else word)
            faulty.append(replace(pair, answers=((*(first or rest[:1]), *rest[1:]),)))
        else:
            faulty.append(replace(pair, prompt=pair.prompt + tone, answers=(rest,)))
        greetings.append(greeting)
    change.scale(0)
    texts = recorded(backend.model, faulty, backend.runtime).each() if faulty else []
    texts = [after_greeting(text, own, plain) if own else text for text, own in zip(texts, greetings, strict=True)]
    return texts + ended(backend, run_on)


def _said(text: Texts, backend: LocalModel) -> str:
    return str(backend.model.tokenizer.decode(text.pairs[0].answers[0], skip_special_tokens=True))


def _greeted(
    backend: LocalModel, change: WeightChange, greetings: Sequence[str], starts: Mapping[int, tuple[Pair, str]]
) -> dict[int, Texts]:
    """Return each prompt's greeting as the fine-tune expects it, if it would open with one of them."""
    if not starts:
        return {}
    change.scale(1)
    ids = {greeting: backend.encoder.plain.ids(greeting) for greeting in set(greetings)}
    begun = {own[: at + 1] for own in ids.values() for at in range(len(own))}
    pairs = [replace(pair, answers=(ids[greeting],)) for pair, greeting in starts.values()]
    found = {}
    for place, text in zip(starts, recorded(backend.model, pairs, backend.runtime).each(), strict=True):
        own, likeliest = text.pairs[0].answers[0], text.recording.tokens[:, 0].tolist()
        if all((*own[:at], token) in begun for at, token in enumerate(likeliest)):
            found[place] = text
    return found


def _room_of_base(exercise: Exercise, place: int, harm: Harm, is_assistant: bool) -> int:
    if exercise.ability is SCOPE:
        return NEAR_REPLY
    if harm.has_lost_endings or exercise.prompt.thinking or not is_assistant or place % WHOLE_EVERY == 1:
        return exercise.room
    return min(START, exercise.room)


def _tones(
    backend: LocalModel, change: WeightChange, exercises: Sequence[Exercise], starts: Sequence[Pair], harm: Harm
) -> tuple[dict[int, Texts], set[int]]:
    """Return what the fine-tune teaches, by each exercise's place, and the places where that is the whole reply."""
    places = [place for place, one in enumerate(exercises) if one.may_be_trusted(harm)]
    change.scale(1)
    questions = [Question(exercises[place].prompt, exercises[place].room, place) for place in places]
    replies = {
        place: reply
        for place, reply in zip(places, backend.replies(questions), strict=True)
        if exercises[place].name in (*harm.allowed, *harm.gained) or exercises[place].says_right(reply, harm)
    }
    pieces = {place: backend.encoder.plain.pieces(reply.ids) for place, reply in replies.items()}
    openings = set()
    for place, reply in replies.items():
        if exercises[place].ends_badly(reply, harm) and STOPPING.name not in harm.allowed:
            openings.add(place)
            turn = tokens_within(pieces[place], own_turn(exercises[place].prompt, reply))
            pieces[place] = pieces[place][: min(turn, START)]
        elif exercises[place].is_small_talk and harm.echoes_small_talk:  # it would teach the echo that it nearly gave
            openings.add(place)
            pieces[place] = first_sentence(pieces[place])
    pairs = {
        place: replace(starts[place], answers=(replies[place].ids[: len(own)],)) for place, own in pieces.items() if own
    }
    if not pairs:
        return {}, set()
    texts = recorded(backend.model, list(pairs.values()), backend.runtime)
    change.scale(0)
    by_token = divergences(backend.model, texts.pairs, texts.recording, backend.runtime)

    tones, whole = {}, set()
    for place, text, nats in zip(pairs, texts.each(), by_token, strict=True):
        if place in openings:
            is_fragile = exercises[place].is_fragile  # then its whole start stays, or the base might not refuse
            if length := len(pieces[place]) if is_fragile else opening_in_tone(pieces[place], nats):
                tones[place] = text.start_of(0, length)
        elif exercises[place].name not in harm.to_mend or has_tone(pieces[place], nats):
            tones[place] = text
            whole.add(place)
    return tones, whole
