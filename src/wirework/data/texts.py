"""Rows that are only text, with no prompt and no answer."""

from wirework.data.published import chat
from wirework.data.record import Record


def is_plain_text(row: Record) -> bool:
    """Return whether the row has a `text` in the place of a prompt. Alpaca's own file has one beside its columns."""
    if "text" not in row.fields or row.spelling("prompt"):
        return False
    return not chat.is_conversation(row) and not ("instruction" in row.fields and chat.is_instruction(row))


def text_of(row: Record, column: str = "text") -> str:
    """Return a row's text. It may be empty, as hub corpora keep the blank lines between paragraphs as rows."""
    return "".join(row.texts(column)) if column in row.fields else row.missing(column)
