"""Rows that nest their parts, as fine-tuning services take them, put in the common form that other readers know."""

from dataclasses import replace

from wirework.data.published.messages import is_messages
from wirework.data.record import Record

COLUMNS = ("preferred_output", "non_preferred_output", "contents", "segments")

_OPENAI = {
    "input.messages": "messages",
    "input.tools": "tools",
    "preferred_output": "chosen",
    "non_preferred_output": "rejected",
}
_GEMINI = {"contents": "messages", "systeminstruction.parts": "system", "system_instruction.parts": "system"}


def in_common_form(row: Record) -> Record:
    if "preferred_output" in row.fields and "non_preferred_output" in row.fields:
        return _renamed(_with_input_opened(row), _OPENAI)
    if "messages" not in row.fields and is_messages(row.fields.get("contents")):
        return _renamed(row, _GEMINI)
    instances = row.fields.get("instances")  # Self-Instruct's
    if "instruction" in row.fields and isinstance(instances, list) and list(map(type, instances)) == [dict]:
        others = {name: value for name, value in row.fields.items() if name != "instances"}
        return replace(row, fields={**Record.of(instances[0], row.where).fields, **others})
    if isinstance(row.fields.get("segments"), list) and not row.spelling("prompt") and "text" not in row.fields:
        row.refuse("Axolotl's rows of 'segments' are not read. Give each as 'messages', or as a prompt and an answer.")
    return row


def _with_input_opened(row: Record) -> Record:
    """Return the row with the dotted names of its `input`, which a table's cell may spell out."""
    opened = Record.of({"input": row.structure("input")}, row.where)
    return replace(row, fields={**row.fields, **opened.fields})


def _renamed(row: Record, names: dict[str, str]) -> Record:
    """Return the row under these new names, without the objects that held them."""
    holders = {name.partition(".")[0] for name in names if "." in name and name in row.fields}
    fields = {names.get(name, name): value for name, value in row.fields.items() if name not in holders}
    return replace(row, fields=fields)
