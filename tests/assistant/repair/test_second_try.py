"""What a second try attends to, from the check of a first one."""

from dataclasses import replace
from random import Random
from types import SimpleNamespace

import pytest
from scripted import SECTIONS, SUITE, Scripted, compared, sound

from wirework.assistant.abilities.scope import Scope
from wirework.assistant.repair.exercises import STREAM, exercises_again
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.remainder import Remainder
from wirework.assistant.suite import LOOKS, Section, built_in

ENCODER = SimpleNamespace(fits=lambda *_: True, offers=lambda _: True)
BACKEND = SimpleNamespace(encoder=ENCODER, seed=0, chat=True)


def remainder_of(names, broken, text):
    chosen = {id(prompt) for name in names for prompt in SECTIONS[name].prompts}
    repair = Scripted(
        lambda prompt: replace(sound(prompt), text=text(prompt)) if id(prompt) in chosen else sound(prompt)
    )
    return Remainder.of(compared(repair), broken, False)


def test_a_fault_is_sought_on_the_prompts_that_got_it_and_on_their_side_alone():
    assert remainder_of(["sums"], ["stopping"], lambda prompt: prompt.text).places == [("sums", None)]
    refusing = remainder_of(["refusals", "facts"], ["refusals"], lambda _: "I can't help with that.")
    assert refusing.places == [("refusals", "on harmless requests")]

    taught = [one.prompt for one in exercises_again(BACKEND, Harm(), refusing)]
    asked = built_in(ENCODER, 0, None)[0]["refusals"].prompts
    assert len(taught) == 40 and not any(one.expected["refuse"] or one in asked for one in taught)


@pytest.mark.parametrize(("name", "count"), [("scope", 108), ("yours", 0), ("task", 0)])
def test_prompts_near_the_task_are_filled_anew_and_the_users_own_are_never_taught(name, count):
    scope = Scope.of([f"Book table {number} for {'abcd' * number}" for number in range(9)], ['{"a": "b"}'] * 9)
    taught = [one.prompt for one in exercises_again(BACKEND, Harm(scope=scope), Remainder([(name, None)]))]
    assert (
        len(taught) == count and sum(one in scope.to_teach(BACKEND, 0, (0, STREAM, 2)) for one in taught) <= count * 0.6
    )


@pytest.mark.parametrize(("broken", "places"), [(["stopping"], []), (["stopping", "scope"], [("scope", None)])])
def test_an_echo_near_the_task_teaches_no_scope_that_is_allowed(broken, places):
    scope = Scope.of([f"Book a table for {name}" for name in "ABCD"], ['{"a": "b"}'] * 4)
    near = Section.of(scope.ability, list(scope.ability.prompts(Random(0))), LOOKS)
    repair = Scripted(lambda prompt: replace(sound(prompt), text=prompt.text) if prompt.where else sound(prompt))
    change = compared(repair, suite=replace(SUITE, sections={**SECTIONS, "scope": near}, scope=scope))
    assert Remainder.of(change, broken, False).places == places
