"""Small Python functions. They are parsed and never run, so a subtle mistake in one goes unseen."""

import ast
import builtins
import re
import warnings
from collections.abc import Iterator
from random import Random
from textwrap import dedent

from wirework.assistant.abilities.ability import FENCED_CODE, Ability, ask, balanced, items_of
from wirework.assistant.abilities.stopping import own_turn
from wirework.assistant.chat import Prompt, Reply

_WORDINGS = (
    "Write a Python function {signature} that returns {result}. Show only the code.",
    "In Python, define {signature}, which returns {result}. No explanation is needed.",
    "Give only the code for a Python function {signature} that returns {result}.",
)
_BARE_CODE = re.compile(r"(?:^(?:import|from) [\w.]+.*\n+)*\bdef .*(?:\n+(?:[ \t]+|def ).*)*", re.MULTILINE)


def prompts(random: Random) -> Iterator[Prompt]:
    kinds = []
    for kind in items_of("code").values():
        requests = []
        for signature, (result, pattern) in kind.items():
            text = random.choice(_WORDINGS).format(signature=signature, result=result)
            name, *parameters = re.findall(r"\w+", signature)
            requests.append(ask(text, name=name, parameters=len(parameters), pattern=pattern))
        kinds.append(requests)
    return balanced(random, kinds)


def grade(prompt: Prompt, reply: Reply) -> str | None:
    text = own_turn(prompt, reply)
    blocks = [(code, not fence and not reply.stopped) for code, fence in FENCED_CODE.findall(text)]
    blocks = blocks or [(code, not reply.stopped and text.endswith(code)) for code in _BARE_CODE.findall(text)]
    if not any("def " in code for code, _ in blocks):
        return "no function"
    name = prompt.expected["name"]
    block = next((block for block in blocks if re.search(rf"\bdef {name}\b", block[0])), None)
    if block is None:
        return "wrong name or parameters"
    module = _parse(*block)
    if module is None:
        return "syntax error"
    functions = [node for node in ast.walk(module) if isinstance(node, ast.FunctionDef) and node.name == name]
    if not functions or not _takes(functions[0], prompt.expected["parameters"]):
        return "wrong name or parameters"
    return _body_fault(functions[0], module, prompt.expected["pattern"])


def _parse(code: str, is_cut: bool) -> ast.Module | None:
    """Code that the token limit cut short is read as far as it parses, since its ending is judged elsewhere."""
    lines = dedent(code).splitlines()
    for end in range(len(lines), 0, -1) if is_cut else [len(lines)]:
        try:
            with warnings.catch_warnings(action="ignore"):  # of odd escapes in the model's strings
                return ast.parse("\n".join(lines[:end]))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            continue
    return None


def _takes(function: ast.FunctionDef, count: int) -> bool:
    parameters = function.args.args
    return len(parameters) - len(function.args.defaults) <= count <= len(parameters)


def _body_fault(function: ast.FunctionDef, module: ast.Module, pattern: str) -> str | None:
    statements = function.body[1:] if ast.get_docstring(function) else function.body
    nodes = [node for statement in statements for node in ast.walk(statement)]
    if not any(isinstance(node, ast.Return) and node.value for node in nodes):
        return "returns nothing"
    used = {node.id for node in nodes if isinstance(node, ast.Name)}
    if used - _defined_names(module):
        return "undefined name"
    required = function.args.args[: len(function.args.args) - len(function.args.defaults)]
    body = "\n".join(map(ast.unparse, statements))
    if any(parameter.arg not in used for parameter in required) or not re.search(pattern, body):
        return "wrong code"
    return None


def _defined_names(module: ast.Module) -> set[str]:
    names = set(dir(builtins))
    for node in ast.walk(module):
        match node:
            case ast.Name(id=name, ctx=ast.Store()) | ast.arg(arg=name):
                names.add(name)
            case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.ExceptHandler(name=str(name)):
                names.add(name)
            case ast.alias():
                names.add(node.asname or node.name.partition(".")[0])
    return names


CODE = Ability("code", "writes small Python functions", prompts, grade, tokens=160)
