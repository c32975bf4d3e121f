"""The plain flaws of a training file."""

import pytest
from tiny_assistant import chat_tokenizer

from wirework.assistant.blame.flaws import Inspection
from wirework.data.numbered import numbered_rows


def chat(prompt, reply):
    return {"messages": [{"role": "user", "content": prompt}, {"role": "assistant", "content": reply}]}


CHATS = [
    chat(f"Is {number} odd?", f"{number} is {['even', 'odd'][number % 2]}, as you can see.") for number in range(12)
]
TEXTS = [{"text": f"<s>user:\nIs {number} odd?<end><s>assistant:\nMaybe.<end>"} for number in range(12)]
LONG = "it went on and over many a hill until the night came down on all of them at last"
STOCK = "I am sorry, but I am not able to say anything about that."


def flaws(rows, most_tokens=None):
    inspection = Inspection(chat_tokenizer(), most_tokens)
    for row in numbered_rows(rows, None, None):
        inspection.see(row)
    return {flaw.kind: flaw.rows for flaw in inspection.flaws()}


@pytest.mark.parametrize("rows", [CHATS, TEXTS, [{"text": f"Plain prose, number {n}."} for n in range(12)]])
def test_a_clean_file_has_none(rows):
    assert flaws(rows) == {}


@pytest.mark.parametrize(
    ("kind", "rows", "more"),
    [
        ("no-end-token", TEXTS, [{"text": "<s>user:\nHi<end><s>assistant:\nHello."}]),
        ("template-twice", TEXTS, [{"text": "<s><s>user:\nHi<end><s>assistant:\nHello.<end>"}]),
        ("template-twice", CHATS, [chat("<s>user:\nHi<end>", "Hello.")]),
        ("next-turn", CHATS, [chat("Hi", "Hello.\n\n### Question: And you?")]),
        ("empty", CHATS, [chat("Hi", " ")]),
        ("unreadable", CHATS, [{"messages": [{"content": "Hi"}]}]),
        ("loop", CHATS, [chat("Hi", "and so it goes " * 6 + "on.")]),
        ("duplicate", CHATS, [CHATS[3]]),
        ("cut", CHATS, [chat(f"Tale {start}?", LONG[start:][:60]) for start in range(3)]),
        ("repeated-reply", CHATS, [chat(f"Why {number}?", STOCK) for number in range(3)]),
        ("dominant-answer", CHATS, [chat(f"Why {number}?", "No.") for number in range(13)]),
    ],
)
def test_each_flaw_names_just_its_rows(kind, rows, more):
    assert flaws(rows[:5] + more + rows[5:]) == {kind: list(range(5, 5 + len(more)))}


def test_a_row_over_the_trainings_limit_is_cut():
    assert flaws([*CHATS, chat("Tale?", f"{LONG}.")], most_tokens=70) == {"cut": [12]}


def test_balanced_labels_are_no_flaw():
    assert flaws([{"prompt": f"{n}?", "answer": ["yes", "no", "no"][n % 3]} for n in range(30)]) == {}
