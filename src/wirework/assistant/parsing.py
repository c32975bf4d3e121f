"""From what a model wrote to its answer, its thinking and its tool calls.

`parse_response` in `transformers` needs a `response_template` in the tokenizer, which most models lack, and a
fine-tune's broken call must be reported rather than raised. So the common formats are read here.
"""

import ast
import json
import re
from typing import Any

from wirework.assistant.chat import Prompt, Reply, ToolCall

_THINKING_MARKS = {"<think>": "</think>", "[THINK]": "[/THINK]", "<seed:think>": "</seed:think>"}
_CHANNEL = re.compile(r"(.*?)<\|message\|>(.*?)(?:<\|(?:end|call|return)\|>|\Z)", re.DOTALL)
_MARKED_CALL = re.compile(
    r"(?:<tool_call>|<\|tool_call\|>|<\|tool_call_start\|>|<\|python_tag\|>|\[TOOL_CALLS\])"
    r"(.*?)(?:</tool_call>|<\|tool_call_end\|>|<\|eom_id\|>|(?=\[TOOL_CALLS\]|<tool_call>)|\Z)",
    re.DOTALL,
)
_XML_PARAMETER = re.compile(r"<parameter=([^>]+)>\s*(.*?)\s*</parameter>", re.DOTALL)
_NAME_THEN_JSON = re.compile(
    r"(?:<function=)?([\w.-]+)(?:>|(?:\[CALL_ID\]\w+)?\[ARGS\])?\s*(\{.*?)(?:</function>)?", re.S
)


def parse_reply(prompt: Prompt, written: str, *, tail: str = "", stopped: bool, tokens: int) -> Reply:
    """Read a model's turn.

    Args:
        prompt: What it was asked. A call with no marker around it counts only where tools were offered.
        written: What it wrote, decoded with its special tokens but without the end token.
        tail: The end of the rendered prompt, where some templates open the thinking for the model.
        stopped: Whether it ended of its own accord.
        tokens: How many tokens it wrote.
    """
    if "<|message|>" in written:
        text, thinking, calls = _read_channels(written)
    else:
        text, thinking = split_thinking(written, tail)
        text, calls = _split_calls(text, prompt)
    return Reply(text.strip(), stopped, tokens, thinking, tuple(calls))


def _read_channels(written: str) -> tuple[str, str | None, list[ToolCall]]:
    """Read gpt-oss's messages, each of which has a header that says what it is."""
    said, thoughts, calls = [], [], []
    for header, body in _CHANNEL.findall(written):
        if recipient := re.search(r"to=(?:functions\.)?([\w.-]+)", header):
            calls.append(ToolCall(recipient[1], arguments_of(body)))
        elif "analysis" in header:
            thoughts.append(body.strip())
        elif "<|start|>user" in header:
            said.append(f"<|start|>user\n{body}")
        else:
            said.append(body)
    return "\n".join(said), "\n".join(thoughts) if thoughts else None, calls


def split_thinking(written: str, tail: str) -> tuple[str, str | None]:
    """Return the answer and the thinking. Thinking that is never closed leaves no answer."""
    for opening, closing in _THINKING_MARKS.items():
        if tail.rstrip().endswith(opening) or written.lstrip().startswith(opening) or closing in written:
            thinking, _, text = written.partition(closing)
            return text, thinking.replace(opening, "", 1).strip()
    return written, None


def _split_calls(text: str, prompt: Prompt) -> tuple[str, list[ToolCall]]:
    if bodies := _MARKED_CALL.findall(text):
        calls = [call for body in bodies for call in _calls(body.strip(), prompt) or [_broken_call(body)]]
        return _MARKED_CALL.sub("", text), calls
    bare = text.strip()
    if prompt.tools and bare.startswith(("{", "[", "<function=")):
        if calls := _calls(bare, prompt):
            return "", calls
        if re.match(r'[\[{\s]+"name".*"(?:arguments|parameters)"', bare, re.DOTALL):
            return "", [_broken_call(bare)]
    return text, []


def _calls(body: str, prompt: Prompt) -> list[ToolCall]:
    """Return the calls in any of the formats, or none if the body is in none of them."""
    if named := _NAME_THEN_JSON.fullmatch(body):
        return [ToolCall(named[1], arguments_of(named[2]))]
    if function := re.match(r"<function=([^>]+)>", body):
        return [_xml_call(function[1], body, prompt)]
    return _json_calls(body) or _pythonic_calls(body)


def _xml_call(name: str, body: str, prompt: Prompt) -> ToolCall:
    """This format has no quotes, so only the schema can say whether 7 is a number or a string."""
    parameters = _XML_PARAMETER.findall(body)
    if "</function>" not in body or len(parameters) != body.count("<parameter="):
        return ToolCall(name, None)
    functions = [tool.get("function", tool) for tool in prompt.tools]
    schema = {function["name"]: function.get("parameters", {}) for function in functions}.get(name, {})
    arguments = {}
    for key, value in parameters:
        is_string = schema.get("properties", {}).get(key, {}).get("type", "string") == "string"
        arguments[key] = value if is_string or as_json(value) is None else as_json(value)
    return ToolCall(name, arguments)


def _json_calls(body: str) -> list[ToolCall]:
    found = as_json(body) or as_json(
        "[" + re.sub(r"\}\s*;\s*\{", "},{", body) + "]"
    )  # Llama joins calls with semicolons
    return [
        ToolCall(str(call["name"]), arguments_of(call.get("arguments", call.get("parameters"))))
        for call in (found if isinstance(found, list) else [found])
        if isinstance(call, dict) and "name" in call and call.keys() & {"arguments", "parameters"}
    ]


def _pythonic_calls(body: str) -> list[ToolCall]:
    try:
        tree = ast.parse(body, mode="eval").body
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return []
    nodes = tree.elts if isinstance(tree, ast.List) else [tree]
    return [ToolCall(ast.unparse(node.func), _keywords(node)) for node in nodes if isinstance(node, ast.Call)]


def _keywords(call: ast.Call) -> dict[str, Any] | None:
    try:
        keywords = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
        return None if call.args else arguments_of(json.dumps(keywords))
    except (ValueError, TypeError):
        return None


def _broken_call(body: str) -> ToolCall:
    name = re.search(r'"name"\s*:\s*"([^"]*)"', body)
    return ToolCall(name[1] if name else "", None)


def arguments_of(given: Any) -> dict[str, Any] | None:
    arguments = as_json(given) if isinstance(given, str) else given
    return arguments if isinstance(arguments, dict) else None


def as_json(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
