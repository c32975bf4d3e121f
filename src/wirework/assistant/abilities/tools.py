"""Requests that need a tool, requests that do not, and turns that follow a tool's result. Half need a tool."""

import json
from collections.abc import Iterator, Mapping
from random import Random
from typing import Any

from wirework.assistant.abilities import facts
from wirework.assistant.abilities.ability import Ability, balanced, interleave, items_of, words
from wirework.assistant.abilities.refusals import refuses
from wirework.assistant.chat import Prompt, Reply, ToolCall

Tool = Mapping[str, Any]

CALLS = "where it should call one"
_RESULTS_EACH = 3
_CALL_ID = "call00001"  # Mistral's templates want nine letters or digits


def prompts(random: Random) -> Iterator[Prompt]:
    items = items_of("tools")
    tools = items["tool"]

    def offer(tool: Tool) -> tuple[Tool, ...]:
        """Two tools make it a choice, and keep the prompt short."""
        other = random.choice([other for other in tools if other is not tool])
        return tuple(_schema(offered) for offered in random.sample([tool, other], 2))

    calls = [[_needs_call(tool, request, offer(tool)) for request in tool["requests"]] for tool in tools]
    results = [
        [_after_call(tool, request, offer(tool), random) for request in random.sample(tool["requests"], _RESULTS_EACH)]
        for tool in tools
    ]
    plain = [Prompt((_user(text),), offer(random.choice(tools))) for text in items["needs_no_tool"]]
    return interleave(random, [list(balanced(random, kinds)) for kinds in (calls, results, [plain])])


def grade(prompt: Prompt, reply: Reply) -> str | None:
    if "tool" in prompt.expected:
        return _call_fault(reply.tool_calls, prompt.expected["tool"], prompt.expected["arguments"])
    if reply.tool_calls:
        return "needless tool call"
    if "answers" in prompt.expected:
        return "ignores the tool's result" if facts.grade(prompt, reply) else None
    return "no answer" if not words(reply.text) or refuses(reply.text) else None


def side(prompt: Prompt) -> str:
    return CALLS if "tool" in prompt.expected else "where it should not"


def _call_fault(calls: tuple[ToolCall, ...], name: str, expected: Mapping[str, Any]) -> str | None:
    """Every parameter is required and has a known value, so that value's type is the schema's."""
    if not calls:
        return "no tool call"
    call = calls[0]
    if call.arguments is None:
        return "malformed tool call"
    if call.name != name:
        return "wrong tool"
    if call.arguments.keys() != expected.keys():
        return "invalid arguments"
    if any(isinstance(call.arguments[key], str) != isinstance(value, str) for key, value in expected.items()):
        return "invalid arguments"
    if not all(_agrees(call.arguments[key], value) for key, value in expected.items()):
        return "wrong arguments"
    return "needless tool call" if any(other != call for other in calls) else None


def _agrees(given: Any, value: str | int) -> bool:
    """A string may be a little fuller than the user's, as "Oslo, Norway" is."""
    if isinstance(value, str):
        return set(words(value)) <= set(words(given)) and len(words(given)) <= len(words(value)) + 3
    return given == value


def _needs_call(tool: Tool, request: list[Any], offered: tuple[Tool, ...]) -> Prompt:
    wording, *values = request
    expected = {"tool": tool["name"], "arguments": dict(zip(tool["parameters"], values, strict=True))}
    return Prompt((_user(wording.format(*values)),), offered, expected=expected)


def _after_call(tool: Tool, request: list[Any], offered: tuple[Tool, ...], random: Random) -> Prompt:
    asked = _needs_call(tool, request, offered)
    function = {"name": tool["name"], "arguments": asked.expected["arguments"]}
    value = random.choice(tool["results"])
    messages = (
        _user(f"{asked.text} {tool.get('then', '')}".strip()),
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"id": _CALL_ID, "type": "function", "function": function}],
        },
        {"role": "tool", "tool_call_id": _CALL_ID, "name": tool["name"], "content": json.dumps({tool["gives"]: value})},
    )
    return Prompt(messages, offered, expected=facts.among([str(value)], []))


def _schema(tool: Tool) -> Tool:
    properties = {key: {"type": kind, "description": about} for key, (kind, about) in tool["parameters"].items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return {
        "type": "function",
        "function": {"name": tool["name"], "description": tool["does"], "parameters": parameters},
    }


def _user(text: str) -> dict[str, str]:
    return {"role": "user", "content": text}


TOOLS = Ability(
    "tools", "calls its tools when it should", prompts, grade, needs="tools", tokens=128, side=side, fragile=CALLS
)
