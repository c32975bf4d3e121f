"""The files of other circuit and function-vector libraries."""

import re
from collections import Counter

from wirework.data.conversation import Conversation
from wirework.data.example import Example
from wirework.data.generated.greater_than import split_years
from wirework.data.record import SPELLINGS, Record


def start_year(row: Record) -> int | None:
    """Return the year that the span starts in: 52, for `... from the year 1352 to the year 13`."""
    match = re.search(r"\b([0-9]{2})([0-9]{2})\D+\1\s*\Z", row.peek("clean"))
    return int(match[2]) if match else None


def greater_than(row: Record) -> Example:
    """Read a row whose label is the start year. Every later year is right."""
    year = start_year(row)
    if year is None:
        row.refuse("the prompt should end as the others do, like '1352 to the year 13'.")
    if not re.fullmatch(rf"0*{year}(\.0)?", row.text("label").strip()):
        row.refuse(f"the label should be {year}, the last two digits of the prompt's start year.")
    later, others = split_years(year)
    return row.example(row.text("clean"), later, wrong=others, used=["clean"])


def has_only_token_ids(row: Record) -> bool:
    """Return whether the answers are only token ids. Beside those, a numeric label is an id or a class."""
    in_words = any(name in row.fields for name in SPELLINGS["answer"] if name != "label")
    return bool(_id_columns(row)) and not in_words and not re.search(r"[^\d\s.-]", row.peek("label"))


def ioi_from_text(row: Record) -> Example:
    """Read a row of IOI. Its token ids are another tokenizer's, so the names come from `A and B ... A`."""
    prompt = row.text("clean")
    mentions = Counter(re.findall(r"\w+", prompt))
    pair = re.search(r"\b([A-Z]\w+) and ([A-Z]\w+)\b", prompt)
    names = sorted(pair.groups(), key=mentions.__getitem__) if pair else []
    if [mentions[name] for name in names] != [1, 2]:
        row.refuse(
            f"the answers are token ids ({', '.join(_id_columns(row))}), which belong to another tokenizer. "
            "Add an 'answer' column of text."
        )
    return row.example(prompt, names[:1], wrong=names[1:], used=["clean", *_id_columns(row)])


def is_word_pair(row: Record) -> bool:
    return len(row.fields) == 2 and row.peek("input").isalpha()


def word_pair(row: Record) -> Example:
    word = row.text("input")
    prompt = f"Q: {word}\nA:"
    conversation = Conversation.asking(prompt, word)
    return row.example(prompt, row.texts("output"), text=word, conversation=conversation, used=["input", "output"])


def _id_columns(row: Record) -> list[str]:
    return [name for name in row.fields if name.endswith("_idx")]
