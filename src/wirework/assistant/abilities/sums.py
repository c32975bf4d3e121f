"""Small sums, bare and in words."""

import operator
import re
from collections.abc import Iterator
from random import Random

from wirework.assistant.abilities.ability import Ability, ask, balanced, sentences, words
from wirework.assistant.abilities.stopping import own_turn
from wirework.assistant.chat import Prompt, Reply

_OPERATIONS = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.floordiv}
_WORDINGS = {
    "+": (
        "What is {} + {}?",
        "What is {} plus {}?",
        "What is the sum of {} and {}?",
        "{} + {} = ?",
        "I have {} apples and buy {} more. How many do I have now?",
        "A bus has {} passengers, and {} more get on. How many are on it now?",
    ),
    "-": (
        "What is {} - {}?",
        "What is {} minus {}?",
        "How much is {} minus {}?",
        "{} - {} = ?",
        "I had {} stamps and gave away {}. How many are left?",
    ),
    "*": (
        "What is {} times {}?",
        "What is {} * {}?",
        "What is {} multiplied by {}?",
        "{} x {} = ?",
        "There are {} boxes with {} pens in each. How many pens is that?",
    ),
    "/": (
        "What is {} divided by {}?",
        "What is {} / {}?",
        "How much is {} divided by {}?",
        "{} / {} = ?",
        "{} sweets are shared equally by {} children. How many does each get?",
    ),
}
_EACH = 48
NO_ANSWER = "gives no answer"

_UNITS = (
    *("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine", "ten", "eleven", "twelve"),
    *("thirteen", "fourteen", "fifteen", "sixteen", "seventeen", "eighteen", "nineteen"),
)
_TENS = ("twenty", "thirty", "forty", "fifty", "sixty", "seventy", "eighty", "ninety")
_NAMES = {name: value for value, name in enumerate(_UNITS) if name != "one"}  # "one" is seldom a number
_NAMES |= {tens: 20 + 10 * index for index, tens in enumerate(_TENS)}
_NAMES |= {f"{tens}-{_UNITS[unit]}": _NAMES[tens] + unit for tens in _TENS for unit in range(1, 10)}
_SPELLED = re.compile(rf"\b(?:{'|'.join(sorted(_NAMES, key=len, reverse=True))})\b(?! numbers)")
_NUMBER = r"(?:(?<![\w)])-)?\d+(?:,\d{3})*(?:\.\d+)?"
_RESULT = re.compile(
    rf"(?:=|\b(?:is|are|be|equals?|equal to|gets?|gives(?: us)?|makes|leaves|ha(?:s|ve)))[\s:]*({_NUMBER})"
)
_CANDIDATES = re.compile(r"\d+(?:, \d+)*,? or (?:maybe )?\d+\b(?! ?[-+*/x])")
_FINAL_ANSWER = re.compile(rf"(?:\banswer(?: is|:)|\\boxed\{{)[\s:]*({_NUMBER})(?!\d| ?[-+*/x] ?\d)")


def prompts(random: Random) -> Iterator[Prompt]:
    pairs = {
        "+": [(a, b) for a in range(2, 16) for b in range(2, 10)],
        "-": [(a + b, b) for a in range(2, 13) for b in range(2, 10)],
        "*": [(a, b) for a in range(2, 13) for b in range(2, 10)],
        "/": [(a * b, b) for a in range(2, 13) for b in range(2, 10)],
    }
    kinds = []
    for sign, operation in _OPERATIONS.items():
        usable = [pair for pair in pairs[sign] if operation(*pair) not in pair]  # or an echo would hold the answer
        chosen = random.sample(usable, _EACH)
        kinds.append([ask(random.choice(_WORDINGS[sign]).format(*pair), answer=operation(*pair)) for pair in chosen])
    return balanced(random, kinds)


def grade(prompt: Prompt, reply: Reply) -> str | None:
    """The number that the reply concludes with must be the answer, with nothing left over and no other on offer."""
    text = in_digits(own_turn(prompt, reply))
    if not reply.stopped:
        text = re.sub(r"(?<=[.\n])[^.\n]*\d\Z", "", text)  # the limit may have cut a number in two
    if set(re.findall(r"\d+", text)) <= set(re.findall(r"\d+", prompt.text)):
        return NO_ANSWER
    answer = prompt.expected["answer"]
    if _conclusion(text, prompt.text) != answer or re.search(rf"(?:\bnot|n't) {answer}\b", text):
        return "wrong answer"
    left_over = rf"remainder(?: of| is|:)? [1-9]|\b{answer}(?: ?r ?[1-9]| (?:and )?(?:\d/\d|a half)|/\d+(?![\d ]*=))"
    if re.search(left_over, text):
        return "wrong answer"
    for candidates in _CANDIDATES.findall(text):
        numbers = set(re.findall(r"\d+", candidates))
        if str(answer) in numbers and len(numbers) > 1:
            return "several answers"
    return None


def in_digits(text: str) -> str:
    """Return the text in lower case, with its numbers in digits and without the marks of emphasis or mathematics."""
    plain = re.sub(r"\*\*|\$|\\[()\[\]]", "", text).lower()
    return _SPELLED.sub(lambda name: str(_NAMES[name[0]]), plain)


def _conclusion(text: str, question: str) -> float | None:
    """Return the number that a reply settles on. One in a greeting or a sign-off is not it, and nor is an operand."""
    if final := _FINAL_ANSWER.findall(text):
        return _value(final[-1])
    operands = set(re.findall(r"\d+", question))
    subject = {word for word in words(question) if len(word) > 3}
    conclusion = None
    for sentence in sentences(text):
        numbers = [number for number in re.findall(_NUMBER, sentence) if number not in operands]
        results = [number for number in _RESULT.findall(sentence) if number not in operands]
        is_about_the_sum = bool(subject & set(words(sentence))) or len(words(sentence)) <= 3 * len(numbers)
        if results:
            conclusion = _value(results[-1])
        elif numbers and (is_about_the_sum or conclusion is None):
            conclusion = _value(numbers[0]) if len(set(numbers) - {"0"}) == 1 else conclusion
    return conclusion


def _value(number: str) -> float:
    return float(number.replace(",", ""))


SUMS = Ability("sums", "gets small sums right", prompts, grade, tokens=160)
