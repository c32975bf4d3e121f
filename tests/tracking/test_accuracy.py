from dataclasses import replace
from decimal import Decimal

import pytest
import torch
from tiny import tiny_model

from wirework.data.example import Example
from wirework.data.tokens import Encoder
from wirework.engine.generate import generate
from wirework.tracking import accuracy
from wirework.tracking.accuracy import forced_accuracy, majority, measure_accuracy, with_choices
from wirework.tracking.extraction import choice_in, final_number, is_right


@pytest.mark.parametrize(
    ("text", "choice"),
    [
        ("(B)", "B"),
        (" B.", "B"),
        ("The answer is b", "B"),
        (" A\n\nQuestion: which is B?", "A"),
        ("A. a cat", "A"),
        ("A is right", "A"),
        ("**C**", "C"),
        ("A cat", None),
        ("A Cat", None),
        ("a 5-year-old", None),
        ("A and B", "A"),
        ("The answer is a cat", None),
        ("A cat, so D", "D"),
        ("I'd say so, e.g. Because", None),
        ("E", None),
        ("", None),
    ],
)
def test_a_letter_is_found_only_where_it_names_an_option(text, choice):
    assert choice_in(text, tuple("ABCD")) == choice


@pytest.mark.parametrize(
    ("text", "choice"),
    [("yes,", "Yes"), (" No. Yes", "No"), ("True", "Yes"), ("Nothing", None), ("eyes", None), ("\n", None)],
)
def test_yes_and_no_are_whole_words_in_any_case(text, choice):
    assert choice_in(text, ("Yes", "No")) == choice


@pytest.mark.parametrize(
    ("text", "number"),
    [
        ("so 3 * 400 = $1,200.50.", "1200.5"),
        ("4 + 4 = 8\n#### 8\nThen 9", "8"),
        ("It is 7.\nQuestion: and 12?", "7"),
        ("5-3", "3"),
        ("#### -3", "-3"),
        ("1,2,3", "3"),
        ("about .5", "0.5"),
        ("2 + 2\n####", None),
        ("", None),
    ],
)
def test_a_worked_solution_gives_its_final_number(text, number):
    assert final_number(text) == (number and Decimal(number))


@pytest.mark.parametrize(
    ("text", "answer", "right"),
    [
        (" A cat.", "cat", True),
        ("cats", "cat", False),
        ("a dog, not a cat", "cat", False),
        (" new york City", "New York", True),
        ("1,200.50 dollars", "1200.5", True),
        ("$1,200.50", "1,200.50", True),
        ("-3", "3", False),
        ("7/8", "7", False),
        ("It is not 7", "7", False),
        ("3.4", "3/4", False),
        ("x - y", "x + y", False),
        ("x+y, since", "x + y", True),
        ("C#", "C", False),
        ("C", "C++", False),
        ('"c++"', "C++", True),
        ("120", "12", False),
        ("12.5", "12", False),
        ("wrong steps\n#### 1,000", "2 * 500\n#### 1000", True),
        ("", "cat", False),
    ],
)
def test_a_free_answer_must_open_the_text(text, answer, right):
    assert is_right(text, Example("", (answer,))) is right


@pytest.mark.parametrize("family", ["gpt2", "mistral"])
def test_batched_generation_equals_a_loop_over_single_prompts(family):
    model = tiny_model(family)
    model.module.generation_config.update(do_sample=True, repetition_penalty=5.0)
    pairs = [Encoder(model.tokenizer).alone(Example(text, ("x",))) for text in ("a long prompt", "b", "between")]
    expected = []
    for pair in pairs:
        ids = list(pair.prompt)
        while len(ids) < len(pair.prompt) + 5 and (token := model.module(torch.tensor([ids])).logits[0, -1].argmax()):
            ids.append(int(token))
        expected.append(model.tokenizer.decode(ids[len(pair.prompt) :]))
    assert generate(model, pairs, 5) == expected


def test_a_lost_format_shows_in_generation_and_not_in_likelihood(monkeypatch):
    model = tiny_model()
    encoder = Encoder(model.tokenizer)
    rows = []
    for prompt in ("one\n", "two\n", "three\n", "four\n"):
        logits = model.module(torch.tensor([encoder.start + encoder.ids(prompt)])).logits[0, -1]
        worse, better = sorted("XY", key=lambda letter: logits[encoder.ids(letter)[0]])
        rows.append(Example(prompt, (better,), (worse,), choices=("X", "Y")))
    assert measure_accuracy(model, encoder, rows).likelihood == 1
    swapped = replace(rows[0], answers=rows[0].wrong, wrong=rows[0].answers)
    assert measure_accuracy(model, encoder, [*rows[1:], swapped]).likelihood == 0.75
    monkeypatch.setattr(accuracy, "generate", lambda *_: ["", "?", rows[2].answers[0], "so"])
    found = measure_accuracy(model, encoder, rows)
    assert (found.generation, found.likelihood, found.right) == (0.25, 1.0, (False, False, True, False))


def test_a_few_shared_answers_become_choices_and_set_the_majority():
    rows = [Example(str(n), (answer,)) for n, answer in enumerate(["up", "up", " up", "down"])]
    assert [row.wrong for row in with_choices(rows)] == [("down",)] * 3 + [("up",)]
    assert with_choices(rows[2:]) == rows[2:]
    assert majority(rows) == 0.75


def test_a_forced_answer_is_the_greedy_one_among_the_tasks_own():
    model, answers = tiny_model("llama"), [f"{first}{second}" for first in "pqr" for second in "stuv"]
    encoder = Encoder(model.tokenizer, 64, True, False)
    rows = [Example(f"{n} {'abc'[n % 3] * n}:", (answer,)) for n, answer in enumerate(answers)]
    pairs = [encoder.alone(row) for row in rows]
    allowed, expected = {pair.answers[0] for pair in pairs}, []
    for pair in pairs:
        written = ()
        while written not in allowed:
            logits = model.module(torch.tensor([pair.prompt + written])).logits[0, -1]
            onward = {answer[len(written)] for answer in allowed if answer[: len(written)] == written}
            written += (max(onward, key=logits.__getitem__),)
        expected.append(model.tokenizer.decode(written))
    assert generate(model, pairs, 5, among=allowed) == expected and len(set(expected)) > 1
    free = measure_accuracy(model, encoder, rows)
    right = sum(text.strip() == answer for text, answer in zip(expected, answers, strict=True))
    assert forced_accuracy(model, encoder, rows, free) == right / len(rows) > free.generation
