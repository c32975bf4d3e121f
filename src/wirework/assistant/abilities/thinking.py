"""Small problems of two steps, put to a model that is asked to think. Whether it is right is a matter for `sums`."""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from random import Random

from wirework.assistant.abilities.ability import Ability, ask, balanced, words
from wirework.assistant.abilities.stopping import echoes
from wirework.assistant.abilities.sums import in_digits
from wirework.assistant.chat import Prompt, Reply

_PROBLEMS = (
    "What is {a} + {b} - {c}?",
    "What is {b} times {c}, plus {a}?",
    "Solve x + {b} = {a} + {c}.",
    "Which is the largest of {b}, {a} and {c}?",
    "What number is {b} more than the sum of {a} and {c}?",
    "I have {a} coins, spend {b} and find {c}. How many do I have?",
    "A shelf holds {a} books. I add {c} piles of {b}. How many are there now?",
    "Ana is {a}, and Ben is {b} years older. How old will Ben be in {c} years?",
    "Pens cost {c} dollars each. I buy {b}, and a bag for {a} dollars. What do I pay?",
    "A lift starts on floor {a}, goes down {b} floors and up {c}. Where is it?",
    "It is {a} degrees. It warms by {b} and then cools by {c}. How warm is it?",
    "A triangle has sides of {a}, {a} and {b} cm. Each grows by {c} cm. What is its perimeter?",
    "A sequence starts at {a} and rises by {b} each time. What is it after {c} rises?",
    "I read {a} pages today, and will read {b} on each of the next {c} days. How many is that in all?",
    "A team has {a} points, and wins {c} games worth {b} points each. What is its total?",
    "Double {a}, take away {b} and add {c}. What do you get?",
)
_EACH = 10


def prompts(random: Random) -> Iterator[Prompt]:
    numbers = list(product(range(11, 30), range(5, 10), range(2, 5)))
    kinds = [
        [replace(ask(problem.format(a=a, b=b, c=c)), thinking=True) for a, b, c in random.sample(numbers, _EACH)]
        for problem in _PROBLEMS
    ]
    return balanced(random, kinds)


def grade(prompt: Prompt, reply: Reply) -> str | None:
    if not words(reply.thinking or ""):
        return "does not think"
    if not reply.text.strip() and not reply.stopped:
        return "never stops thinking"
    if not re.search(r"\d", in_digits(reply.text)) or echoes(prompt.text, reply.text):
        return "no answer after thinking"
    return None


THINKING = Ability("thinking", "thinks, and then answers", prompts, grade, needs="thinking", tokens=1024)
