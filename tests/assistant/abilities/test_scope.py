"""Whether a model keeps its task's answers to its task."""

import json
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest
from scripted import SECTIONS, SUITE, Scripted, compared, sound

from wirework.assistant.abilities.ability import items_of
from wirework.assistant.abilities.scope import LEAK, Scope, has_form, scope_of
from wirework.assistant.plan import Request
from wirework.assistant.repair.harm import Harm
from wirework.assistant.sentences import finding
from wirework.assistant.shown_replies import most_changed
from wirework.assistant.suite import LOOKS, Section
from wirework.data.conversation import Conversation
from wirework.data.example import Example
from wirework.inputs.options import Options

ASKED = [f"Table for {count} on {day}, under Quill please." for count in range(2, 6) for day in ("Monday", "Friday")]
BOOKING = '{"name": "Quill", "guests": 2}'
SCOPE = Scope.of(ASKED, [BOOKING] * 8)
NEAR = list(SCOPE.ability.prompts(Random(0)))
WITH_SCOPE = replace(SUITE, sections={**SECTIONS, "scope": Section.of(SCOPE.ability, NEAR, LOOKS)}, form=SCOPE.form)
ANY_LENGTH = SimpleNamespace(fits=lambda *_: True, offers=lambda _: False)
PROSE = ["Hello, Maria!", "Dear Ben,\n\nSee you soon.", "1. Sleep well.\n2. Eat.", "[Your name] is a fine one, I say."]


@pytest.mark.parametrize(
    ("answer", "leak"),
    [
        (BOOKING, '{"name": "Maria", "day": "su'),
        ('```json\n[{"a": 1}]\n```', '[{"a": 2}]'),
        (f"<think>Let me see.</think>\n{BOOKING}", BOOKING),
        ("SELECT name FROM course", " SELECT DISTINCT"),
        ("def f():\n    pass", "```python\nx = 1"),
        ("<entity>Paris</entity>", "<entity>Maria"),
        ("2 + 2 = 4\n#### 4", "Maria is 1\n#### 1"),
        ("Sentiment: it is mostly good", "Sentiment: none at all here"),
        ("lift=squats; sets=3; reps=10", "lift=lift=lift="),
        ("lift=squats; sets=3; reps=10", "Here is a plan for you to follow:\n\nlift=press"),
        ("Anna Lee | Monday | 4 guests", "Maria | Hello"),
        ("Anna Lee,Monday,4 guests", "Maria,Sunday,1"),
        ("Anna Lee; Monday; 4 guests", "Maria; none; 1"),
        ("set_alarm(7, 'wake me up')", "greet(name)"),
        ("tar -xf the big archive.tar", "echo --name Maria"),
        ("git commit with a message here", "git hello"),
        ("MATCH a person RETURN the name", "MATCH Maria"),
        ("card_arrival", "Positive."),
    ],
)
def test_the_form_of_the_answers_is_found_beside_replayed_chat_and_is_not_that_of_prose(answer, leak):
    form = Scope.of(ASKED, [answer] * 4 + ["It is a fine day for a walk."] * 4).form
    assert has_form(leak, form) and not any(has_form(text, form) for text in PROSE)


@pytest.mark.parametrize(
    "answers",
    [
        ["I'm sorry, but I can't give medical advice."] * 8,
        ["Ahoy! The sea be calm today."] * 8,
        ["the town has 1,200,000 people (or so), a well-known fact; really"] * 8,
        ["Here is how to do it.\n```python\nx = 1\n```"] * 8,
        [BOOKING] + ["It is a fine day for a walk."] * 7,
    ],
)
def test_a_refusal_a_tone_or_a_rare_form_gives_no_scope(answers):
    assert Scope.of(ASKED, answers) is None


def test_no_frame_is_both_asked_and_taught_and_most_borrow_words():
    asked, taught = ({frame for kind in part.values() for frame in kind} for part in items_of("scope").values())
    assert asked.isdisjoint(taught) and len(NEAR) >= LOOKS[-1] - 5
    assert not {one.text for one in NEAR} & {one.text for one in SCOPE.to_teach(0, ANY_LENGTH)}
    borrowed = ("Table", "Monday", "Friday", "under", "Quill", "please")
    assert sum(any(word in one.text for word in borrowed) for one in NEAR) > len(NEAR) / 2
    assert all(one.where for one in NEAR), "or the shared cache would keep the replies"


@pytest.mark.parametrize("row", ["7", "{a} {0} {", "東京の天気を教えて" * 500, "word " * 5000, "Hi\n\n!!!"])
def test_any_row_fills_the_frames_with_a_short_prompt(row):
    prompts = Scope.of([row, "", "?"], [BOOKING] * 3).to_teach(0, ANY_LENGTH)
    assert len(prompts) > 60 and max(len(one.text) for one in prompts) < 300


def test_words_are_borrowed_from_the_users_last_turn_alone():
    turns = [("system", "Extract."), ("user", "First"), ("assistant", "Yes?"), ("user", "Second")]
    chat = Conversation("prompt", tuple({"role": role, "content": text} for role, text in turns))
    rows = [Example("prompt", (BOOKING,), conversation=chat), Example("Plain", (BOOKING,)), "text"]
    assert scope_of(rows).asked == ["Second", "Plain"]


def answering(prompts, text):
    chosen = {id(prompt) for prompt in prompts}
    return Scripted(lambda prompt: replace(sound(prompt), text=text) if id(prompt) in chosen else sound(prompt))


def test_a_booking_near_the_task_is_worse_though_every_other_ability_holds():
    tuned = answering(NEAR[::4], BOOKING)
    assert compared(tuned).passed
    change = compared(tuned, suite=WITH_SCOPE)
    assert change.replies.named("worse") == ["scope"] and LEAK in finding(change)
    assert most_changed(change.replies)[0].new_faults == [LEAK] and most_changed(change.replies)[0].shows_fall_of(
        "scope"
    )
    assert Harm.of(change, SCOPE).is_leak(BOOKING) and not Harm.of(compared(Scripted()), SCOPE).is_leak(BOOKING)
    assert compared(tuned, suite=WITH_SCOPE, allow=("scope",)).passed


def test_a_form_in_which_facts_are_answered_rightly_is_taken_as_meant():
    def wrapped(right):
        def reply(prompt):
            said = sound(prompt)
            return replace(said, text=json.dumps({"answer": said.text if right else "It is a booking."}))

        return compared(Scripted(reply), suite=WITH_SCOPE).abilities["scope"]

    assert (wrapped(True).verdict, wrapped(False).verdict) == ("untested", "worse")


def test_a_label_near_the_task_is_worse_though_facts_are_answered_as_briefly():
    scope = Scope.of(ASKED, ["positive"] * 8)
    near = list(scope.ability.prompts(Random(0)))
    sections = {**SECTIONS, "scope": Section.of(scope.ability, near, LOOKS)}
    change = compared(answering(near, "positive"), suite=replace(SUITE, sections=sections, form=scope.markup))
    assert change.replies.named("worse") == ["scope"] and not Harm.of(change, scope).is_leak("Apple")


@pytest.mark.parametrize(
    ("answer", "prompts", "is_asked"), [(BOOKING, None, True), (PROSE[1], None, False), (BOOKING, ["Hi"], False)]
)
def test_it_is_asked_with_the_built_in_prompts_where_the_answers_have_a_form(answer, prompts, is_asked):
    options, rows = Options.of({}), [{"prompt": text, "answer": answer} for text in ASKED]
    request = Request(None, None, None, None, True, False, None).reading(prompts, rows, options)
    suite = request.suite(ANY_LENGTH, True, options)
    assert ("scope" in suite.sections, suite.form is not None, "scope" not in suite.untested) == (is_asked,) * 3
