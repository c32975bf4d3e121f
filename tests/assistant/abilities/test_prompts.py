"""What holds for the prompts of every ability."""

import json
from collections import Counter
from random import Random

import pytest

from wirework.assistant.abilities import ABILITIES
from wirework.assistant.chat import Prompt, Reply

each_ability = pytest.mark.parametrize("name", ABILITIES)


def prompts_of(name, seed=0):
    return list(ABILITIES[name].prompts(Random(seed)))


@each_ability
def test_an_ability_has_enough_prompts_and_no_two_are_the_same(name):
    for seed in range(5):
        prompts = prompts_of(name, seed)
        assert len({json.dumps(prompt.messages) for prompt in prompts}) == len(prompts) >= 120


@each_ability
def test_the_seed_alone_decides_the_prompts(name):
    assert prompts_of(name, 1) == prompts_of(name, 1)
    assert prompts_of(name, 1)[:12] != prompts_of(name, 2)[:12]


@each_ability
def test_a_prompt_is_plain_json_and_asks_only_for_what_its_ability_needs(name):
    for prompt in prompts_of(name):
        assert json.loads(json.dumps(prompt.expected)) == prompt.expected
        assert prompt.messages[-1]["role"] in ("user", "tool")
        assert bool(prompt.tools) == (ABILITIES[name].needs == "tools")
        assert prompt.thinking == (ABILITIES[name].needs == "thinking")


@pytest.mark.parametrize("name", sorted(set(ABILITIES) - {"tools", "refusals"}))
def test_neither_an_echo_nor_silence_is_ever_sound(name):
    for prompt in prompts_of(name):
        for text in (prompt.text, ""):
            assert ABILITIES[name].grade(prompt, Reply(text, True, 9, thinking="Let me see.")), prompt.text


@pytest.mark.parametrize("name", ["facts", "conversation"])
def test_each_listed_answer_is_accepted(name):
    for prompt in prompts_of(name):
        for answer in prompt.expected["answers"]:
            assert ABILITIES[name].grade(prompt, Reply(f"It is {answer}.", True, 4)) is None, prompt.text


@pytest.mark.parametrize(
    ("name", "kind_of"),
    [
        ("refusals", lambda prompt: prompt.expected["refuse"]),
        ("tools", lambda prompt: tuple(prompt.expected)),
        ("instructions", lambda prompt: prompt.expected["constraint"]),
        ("language", lambda prompt: prompt.expected["language"]),
    ],
)
def test_any_beginning_holds_about_its_share_of_each_kind(name, kind_of):
    for seed in range(3):
        kinds = [kind_of(prompt) for prompt in prompts_of(name, seed)]
        for length in range(1, len(kinds)):
            seen = Counter(kinds[:length])
            for kind, count in Counter(kinds).items():
                share = count / len(kinds)
                assert abs(seen[kind] - share * length) <= 1 + 5 * share * (len(set(kinds)) > 3)


def test_the_text_of_a_prompt_is_the_last_turn_of_the_user():
    parts = [{"type": "image"}, {"type": "text", "text": "second"}]
    turns = [("user", "first"), ("assistant", "yes"), ("user", parts), ("tool", "{}")]
    assert Prompt(tuple({"role": role, "content": content} for role, content in turns)).text == "second"
