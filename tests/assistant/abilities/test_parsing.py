import pytest

from wirework.assistant.chat import Prompt, ToolCall
from wirework.assistant.parsing import parse_reply

PROPERTIES = {"room": {"type": "string"}, "degrees": {"type": "integer"}}
TOOL = {"type": "function", "function": {"name": "heat", "parameters": {"type": "object", "properties": PROPERTIES}}}
TURN = ({"role": "user", "content": "Heat room 7."},)
ARGUMENTS = '{"room": "7", "degrees": 21}'
HERMES = f'<tool_call>\n{{"name": "heat", "arguments": {ARGUMENTS}}}\n</tool_call>'
LLAMA = f'{{"name": "heat", "parameters": {ARGUMENTS}}}'
XML = "<function=heat>\n<parameter=room>\n7\n</parameter>\n<parameter=degrees>\n21\n</parameter>\n</function>"
CALL = ToolCall("heat", {"room": "7", "degrees": 21})


def read(written, tools=(TOOL,), tail=""):
    reply = parse_reply(Prompt(TURN, tools), written, tail=tail, stopped=True, tokens=1)
    return reply.text, reply.thinking, reply.tool_calls


@pytest.mark.parametrize(
    ("written", "count"),
    [
        (HERMES, 1),
        (f"{HERMES}\n{HERMES}", 2),
        (f"<tool_call>\n{XML}\n</tool_call>", 1),
        (f'<|tool_call|>[{{"name": "heat", "arguments": {ARGUMENTS}}}]', 1),
        ('<tool_call>{"name": "heat", "arguments": "{\\"room\\": \\"7\\", \\"degrees\\": 21}"}</tool_call>', 1),
        (LLAMA, 1),
        (f"<|python_tag|>{LLAMA}; {LLAMA}", 2),
        (f"<function=heat>{ARGUMENTS}</function>", 1),
        (f'[TOOL_CALLS] [{{"name": "heat", "arguments": {ARGUMENTS}, "id": "abcdefghi"}}]', 1),
        (f"[TOOL_CALLS]heat[ARGS]{ARGUMENTS}[TOOL_CALLS]heat[CALL_ID]abcdefghi[ARGS]{ARGUMENTS}", 2),
        (f"<|channel|>commentary to=functions.heat <|constrain|>json<|message|>{ARGUMENTS}", 1),
        ('[heat(room="7", degrees=21), heat(degrees=21, room="7")]', 2),
        ('<|tool_call_start|>[heat(room="7", degrees=21)]<|tool_call_end|>', 1),
    ],
)
def test_each_format_gives_the_same_call(written, count):
    assert read(written) == ("", None, (CALL,) * count)


@pytest.mark.parametrize(
    "written",
    [
        HERMES[:-25],
        LLAMA[:-3],
        f"<tool_call>{XML[:-30]}",
        '[TOOL_CALLS]heat[ARGS]{"room": ',
        '<tool_call>{"name": "heat", "arguments": [7]}</tool_call>',
        "[heat(7, degrees=21)]",
        "[heat(room=kitchen)]",
    ],
)
def test_a_broken_call_is_kept_without_arguments(written):
    assert read(written) == ("", None, (ToolCall("heat", None),))


@pytest.mark.parametrize(
    ("written", "tail", "text", "thinking"),
    [
        (" Hello.", "assistant\n", "Hello.", None),
        ("<think>\nHm.\n</think>\n\nHello.", "", "Hello.", "Hm."),
        ("Hm.</think>Hello.", "assistant\n<think>\n", "Hello.", "Hm."),
        ("Hm, and", "assistant\n<think>\n", "", "Hm, and"),
        ("<think>Hm, and", "", "", "Hm, and"),
        ("Hello.", "<think>\n\n</think>\n\n", "Hello.", None),
        ("[THINK]Hm.[/THINK]Hello.", "", "Hello.", "Hm."),
        (f"<think>{HERMES}</think>Hello.", "", "Hello.", HERMES),
        ("<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hi.", "", "Hi.", "Hm."),
    ],
)
def test_thinking_is_kept_apart_from_the_answer(written, tail, text, thinking):
    assert read(written, tail=tail) == (text, thinking, ())


def test_words_beside_a_call_are_the_answer():
    assert read(f"<think>Hm.</think>One moment.\n{HERMES}") == ("One moment.", "Hm.", (CALL,))


@pytest.mark.parametrize(
    ("written", "tools"),
    [(LLAMA, ()), ('{"name": "Ann", "age": 7}', (TOOL,)), ("[1, 2]", (TOOL,)), ("Hi.<|im_start|>user", (TOOL,))],
)
def test_what_is_no_call_stays_in_the_answer(written, tools):
    assert read(written, tools) == (written, None, ())
