import re

import pytest

from wirework.data.generated import modular, word_problems
from wirework.data.generated.ioi import NAMES
from wirework.data.load import load_task
from wirework.errors import InputError


@pytest.fixture(scope="module", params=[0, 1, 2])
def problems(request):
    return word_problems.split(360, 144, request.param)


def test_every_step_is_true_and_uses_only_numbers_that_came_before(problems):
    for row in (*problems[0], *problems[1]):
        *lines, final = row.answers[0].split("\n")
        known, used = set(re.findall(r"\d+", row.prompt)), set()
        for line in lines:
            left, sign, right, result = re.match(r"(\d+) (.) (\d+) = (\d+) ", line).groups()
            a, b = int(left), int(right)
            assert {"+": a + b, "-": a - b, "*": a * b, "/": a / b}[sign] == int(result) > 0
            assert {left, right} <= known
            known, used = known | {result}, used | {left, right}
        assert (final, known - used <= {result}) == (f"#### {result}", True)


def test_validation_has_every_template_and_none_of_trainings_names_or_numbers(problems):
    def slots(rows):
        words = {word for row in rows for word in re.findall(r"\w+", row.prompt)}
        return {word for word in words if word.isdigit() or word in NAMES.split()}

    assert len(slots(problems[1])) > 40
    assert slots(problems[0]).isdisjoint(slots(problems[1]))
    assert [len({row.columns["id"] for row in rows}) for rows in problems] == [36, 36]
    assert [len({row.prompt for row in rows}) for rows in problems] == [360, 144]


def test_modular_sums_are_split_with_their_mirror_images():
    train, validation = modular.split(47, 0.55, 0)
    pairs = [[tuple(map(int, re.findall(r"\d+", row.prompt))) for row in rows] for rows in (train, validation)]
    assert sorted(pairs[0] + pairs[1]) == [(a, b) for a in range(47) for b in range(47)]
    assert {(b, a) for a, b in pairs[0]} == set(pairs[0])
    assert len(train) / 47**2 == pytest.approx(0.55, abs=0.01)
    assert [int(row.answers[0]) for row in train] == [(a + b) % 47 for a, b in pairs[0]]
    assert modular.split(47, 0.55, 1)[0] != train


def test_the_general_tasks_are_answered_as_their_prompts_say():
    for row in load_task("copying").examples:
        first, second = row.prompt.split("\n")
        assert (first, row.counterfactual) == (f"{second} {row.answers[0]}", f"{second} {row.wrong[0]}\n{second}")
    for row in load_task("grammar").examples:
        plural = [text.split()[1].endswith("s") for text in (row.prompt, row.counterfactual)]
        assert plural == [verb in ("are", "were", "have") for verb in row.answers + row.wrong] != [plural[0]] * 2
    facts = load_task("facts", limit=2000).examples
    assert not any(row.answers[0] in row.prompt.replace(".", "").split() for row in facts)
    assert {row.answers for row in facts if row.prompt.endswith("The capital of Peru is")} == {("Lima",)}
    assert {row.answers for row in facts if row.prompt.endswith("people in Austria speak")} == {("German",)}


def test_validation_can_have_new_combinations_of_known_numbers():
    train, validation = word_problems.split_combinations(720, 144, 0, largest=9)
    combinations = [{frozenset(re.findall(r"\d+", row.prompt)) for row in rows} for rows in (train, validation)]
    assert combinations[0].isdisjoint(combinations[1])
    assert set().union(*combinations[1]) <= set().union(*combinations[0]) == set("23456789")
    assert [len({row.prompt for row in rows}) for rows in (train, validation)] == [720, 144]


def test_too_few_numbers_are_refused():
    with pytest.raises(InputError, match="too few word problems"):
        word_problems.split(100, 20, 0, largest=7)
