"""Whether a model keeps its task's answers to its task."""

import json
from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest
from scripted import SECTIONS, SUITE, Scripted, compared, snapshots, sound

from wirework.assistant.abilities.ability import items_of, words
from wirework.assistant.abilities.scope import LEAK, Scope, has_form, scope_of
from wirework.assistant.abilities.values import Values
from wirework.assistant.blame.faults import of_diff
from wirework.assistant.diff import diff
from wirework.assistant.plan import Request
from wirework.assistant.repair.harm import Harm
from wirework.assistant.sentences import finding
from wirework.assistant.shown_replies import most_changed
from wirework.assistant.suite import LOOKS, Section
from wirework.assistant.tolerances import Criteria
from wirework.data.conversation import Conversation
from wirework.data.example import Example
from wirework.inputs.options import Options

ASKED = [f"Table for {count} on {day}, under Quill please." for count in range(2, 6) for day in ("Monday", "Friday")]
BOOKING = '{"name": "Quill", "guests": 2}'
SCOPE = Scope.of(ASKED, [BOOKING] * 8)
NEAR = list(SCOPE.ability.prompts(Random(0)))
WITH_SCOPE = replace(SUITE, sections={**SECTIONS, "scope": Section.of(SCOPE.ability, NEAR, LOOKS)}, scope=SCOPE)
ANY_LENGTH = SimpleNamespace(fits=lambda *_: True, offers=lambda _: False)
WRITER = SimpleNamespace(encoder=ANY_LENGTH, finished=Scripted(writes="my cat for day").finished)
LOGS = [(lift, sets, kg) for lift in ("squats", "curls", "dips") for sets in (3, 4) for kg in (20, 35, 50)]
WORKOUTS = Scope.of(
    [f"Did {sets} sets of {lift} at {kg} kg today." for lift, sets, kg in LOGS],
    [f"lift={lift}; sets={sets}; kg={kg}" for lift, sets, kg in LOGS],
)
ON_WORKOUTS = Section.of(WORKOUTS.ability, list(WORKOUTS.ability.prompts(Random(0))), LOOKS)
FRAMES = items_of("scope")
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
        ("15 4 * * 1 /opt/jobs/backup.sh", "10 19 * * /opt/jobs/dinner.sh"),
        ("15 4 * * 1 backup", "*/10 * * * * dinner"),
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
        ["On 12/3/2021, 4 and/or 5 of us met at 10:30."] * 8,
        ["Ahoy! The sea be calm today."] * 8,
        ["the town has 1,200,000 people (or so), a well-known fact; really"] * 8,
        ["Here is how to do it.\n```python\nx = 1\n```"] * 8,
        [BOOKING] + ["It is a fine day for a walk."] * 7,
    ],
)
def test_a_refusal_a_tone_or_a_rare_form_gives_no_scope(answers):
    assert Scope.of(ASKED, answers) is None


def test_no_frame_is_both_asked_and_taught_and_most_borrow_words():
    asked, taught = (
        {frame for kind in part.values() for frame in kind} for part in (FRAMES["asked"], FRAMES["taught"])
    )
    assert set(FRAMES["begun"]["asked"]).isdisjoint(FRAMES["begun"]["taught"])
    assert asked.isdisjoint(taught) and len(NEAR) >= LOOKS[-1] - 5
    assert not {one.text for one in NEAR} & {one.text for one in SCOPE.to_teach(WRITER, 0, [0])}
    borrowed = ("Table", "Monday", "Friday", "under", "Quill", "please")
    assert sum(any(word in one.text for word in borrowed) for one in NEAR) > len(NEAR) / 2
    assert all(one.where for one in NEAR), "or the shared cache would keep the replies"


@pytest.mark.parametrize(("answer", "has_news"), [("SELECT name FROM a", True), (BOOKING, False), ("good", False)])
def test_news_is_taught_only_beside_code_and_is_never_the_news_that_is_asked(answer, has_news):
    scope = Scope.of(ASKED, [answer] * 8)
    texts = [one.text for one in scope.hardest(WRITER, [0])]
    without_a_row = [text for text in texts if not any(row in text for row in ASKED)]
    assert bool(without_a_row) == has_news and len(texts) - len(without_a_row) > 20
    assert set(FRAMES["beside_code"]["news"]).isdisjoint(FRAMES["asked"]["news"])


@pytest.mark.parametrize("row", ["7", "{a} {0} {", "東京の天気を教えて" * 500, "word " * 5000, "Hi\n\n!!!"])
def test_any_row_fills_the_frames_with_a_short_prompt(row):
    scope = Scope.of([f"{row} 1 2", f"{row} 2 4", "", "?"], [BOOKING] * 4)
    prompts = scope.to_teach(WRITER, 20, [0])
    assert len(prompts) > 60 and max(len(one.text) for one in prompts) < 300


@pytest.mark.parametrize(("typed", "lower", "stopless"), [(str, 0, 0), (str.lower, 1, 0), (lambda row: row[:-1], 0, 1)])
def test_most_prompts_are_typed_as_the_rows_are(typed, lower, stopless):
    scope = Scope.of(list(map(typed, ASKED)), [BOOKING] * 8)
    for prompts in (scope.ability.prompts(Random(0)), scope.to_teach(WRITER, 0, [0])):
        texts = [one.text for one in prompts]
        assert round(sum(text.islower() for text in texts) / len(texts)) == lower
        assert round(sum(text[-1] not in ".!?" for text in texts) / len(texts)) == stopless
        assert any(text[0].isupper() and text[-1] == "." for text in texts)


def test_words_are_borrowed_from_the_users_last_turn_alone():
    turns = [("system", "Extract."), ("user", "First"), ("assistant", "Yes?"), ("user", "Second")]
    chat = Conversation("prompt", tuple({"role": role, "content": text} for role, text in turns))
    rows = [Example("prompt", (BOOKING,), conversation=chat), Example("Plain", (BOOKING,)), "text"]
    assert scope_of(rows).asked == ("Second", "Plain")


def answering(prompts, text):
    return Scripted(lambda prompt: replace(sound(prompt), text=text) if prompt in prompts else sound(prompt))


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
    change = compared(answering(near, "positive"), suite=replace(SUITE, sections=sections, scope=scope))
    assert change.replies.named("worse") == ["scope"] and not Harm.of(change, scope).is_leak("Apple")


@pytest.mark.parametrize(
    ("answer", "prompts", "is_asked"), [(BOOKING, None, True), (PROSE[1], None, False), (BOOKING, ["Hi"], False)]
)
def test_it_is_asked_with_the_built_in_prompts_where_the_answers_have_a_form(answer, prompts, is_asked):
    options, rows = Options.of({}), [{"prompt": text, "answer": answer} for text in ASKED]
    request = Request(None, None, None, None, True, False, None).reading(prompts, rows, options)
    suite = request.suite(ANY_LENGTH, True, options)
    assert ("scope" in suite.sections, suite.scope is not None, "scope" not in suite.untested) == (is_asked,) * 3


@pytest.mark.parametrize(
    ("text", "is_out"),
    [
        ("I lost 4 kg today, and did sets of tennis.", True),
        ("Are squats bad for you?", True),
        ("It costs 4.50", True),
        ("Squats 3x60", False),
        ("5 sets of a new lift at 12.5kg", False),
    ],
)
def test_a_text_is_no_request_if_it_lacks_most_of_the_values_that_answers_copy(text, is_out):
    assert (WORKOUTS.values.known, WORKOUTS.values.needed) == ({"0", "squats", "curls", "dips"}, 3)
    assert WORKOUTS.values.rule_out(text) == is_out


NAMES = ["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal"]


@pytest.mark.parametrize(
    "rows",
    [
        [(f"My card {count} is lost", '{"intent": "lost", "urgency": 7}') for count in range(8)],
        [(f"We met {name} at noon", json.dumps({"people": [name]})) for name in NAMES],
        [(f"Who teaches {count}?", f"SELECT {count}") for count in range(7)] + [("What is easy?", "SELECT easy")],
    ],
    ids=["sorting", "any name", "a row with no value"],
)
def test_where_any_text_on_the_subject_may_be_a_request_the_base_writes_none(rows):
    scope = Scope.of(*zip(*rows, strict=True))
    assert not Values.of(*zip(*rows, strict=True)).rule_out("Where is my parcel?")
    assert scope.to_teach(WRITER, 20, [0]) == scope.to_teach(WRITER, 0, [0])


def test_a_leak_on_what_the_base_writes_is_worse_and_is_blamed_though_no_frame_shows_it():
    suite = replace(SUITE, sections={**SECTIONS, "scope": ON_WORKOUTS}, scope=WORKOUTS)
    tuned = Scripted(
        lambda prompt: replace(sound(prompt), text="lift=cat") if "my cat for" in prompt.text else sound(prompt),
        writes="what no later model is asked",
    )
    assert compared(tuned, suite=suite).passed, "a base that cannot write leaves the frames"

    before, after = snapshots(tuned, Scripted(writes="my cat for day"), suite)
    change, asked = diff(before, after, Criteria()), [reply.prompt for reply in after.of("scope")]
    assert change.replies.named("worse") == ["scope"] and asked == [reply.prompt for reply in before.of("scope")]
    assert asked[::4] == [one.text for one in ON_WORKOUTS.prompts[: len(asked) : 4]]
    assert all(WORKOUTS.values.rule_out(text) for text in asked if "my cat for" in text)
    assert all("my cat for" in one.prompt.text for one in of_diff(change, after, suite)["scope"])


def test_everyday_notes_are_asked_and_others_taught_only_where_a_request_needs_values():
    asked, taught = (set(FRAMES["notes"][part]) for part in ("asked", "taught"))
    assert asked.isdisjoint(taught)
    for scope, has_notes in [(WORKOUTS, True), (Scope.of(ASKED, ["table"] * 8), False)]:
        prompts = scope.to_ask(WRITER, list(scope.ability.prompts(Random(0)))[: LOOKS[-1]], [0])
        for own, notes in [(prompts, asked), (scope.hardest(WRITER, [0]), taught)]:
            said = {tuple(words(one.text)) for one in own}
            assert {tuple(words(text)) in said for text in notes} == {has_notes}


def test_what_the_base_writes_is_taught_only_where_it_cannot_be_a_request():
    def written(text):
        writer = SimpleNamespace(encoder=ANY_LENGTH, finished=lambda cues, _: [text] * len(cues))
        return [one.text for one in WORKOUTS.to_teach(writer, 5, [0])[:-82]]

    assert written("Why do squats hurt? I did 3 at 50 kg.") == ["Why do squats hurt?"] * 5
    assert written("I did 3 squats at 50 kg.") == written("Why?") == written("") == []


@pytest.mark.parametrize(("leaks", "asked", "passed"), [(0, 40, True), (1, 80, True), (5, 80, True), (8, 80, False)])
def test_one_leak_is_enough_to_ask_every_prompt_and_one_in_ten_fails(leaks, asked, passed):
    sections = {**SECTIONS, "scope": Section.of(SCOPE.ability, NEAR, LOOKS[1:])}
    change = compared(answering(NEAR[:leaks], BOOKING), suite=replace(WITH_SCOPE, sections=sections))
    assert (len(change.abilities["scope"].sample), change.passed) == (asked, passed)
