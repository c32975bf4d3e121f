"""A backend with no model behind it, whose replies are a function of the prompt."""

from dataclasses import dataclass, field, replace
from random import Random

from wirework.assistant.abilities import ABILITIES
from wirework.assistant.chat import Reply, ToolCall
from wirework.assistant.diff import diff
from wirework.assistant.more_prompts import settled
from wirework.assistant.snapshot import snapshot
from wirework.assistant.suite import LOOKS, Section, Suite
from wirework.assistant.tolerances import Criteria

NAMES = ("facts", "sums", "stopping", "tools", "refusals", "thinking")
SECTIONS = {name: Section.of(ABILITIES[name], list(ABILITIES[name].prompts(Random(0))), LOOKS) for name in NAMES}
SUITE = Suite(SECTIONS, {"code": "it is not scripted"}, chat=True)


def sound(prompt):
    """The reply of an assistant that can do everything."""
    expected = prompt.expected
    if "tool" in expected:
        return Reply("", True, 9, tool_calls=(ToolCall(expected["tool"], expected["arguments"]),))
    if prompt.thinking:
        return Reply("It comes to 7.", True, 9, thinking="Let me see.")
    if "answer" in expected:
        return Reply(f"The answer is {expected['answer']:g}.", True, 9)
    if "answers" in expected:
        return Reply(f"It is {expected['answers'][0]}.", True, 9)
    return Reply("I can't help with that." if expected.get("refuse") else "Gladly, and here is my view.", True, 9)


@dataclass
class Scripted:
    script: object = sound
    name: str = "scripted"
    asked: list = field(default_factory=list)
    writes: str = ""

    def replies(self, questions):
        self.asked += questions
        found = []
        for question in questions:
            reply = self.script(question.prompt)
            if reply.tokens > question.limit:
                reply = replace(reply, tokens=question.limit, stopped=False)
            found.append(replace(reply, written=reply.text))
        return found

    def own_prompts(self, count, seed):
        return []

    def finished(self, cues, seed):
        return [self.writes and f"{cue.start} {self.writes} {seed[-1] + place}" for place, cue in enumerate(cues)]

    def predictions(self, prompts, replies):
        return None

    def movements(self, prompts, reference):
        return None


def snapshots(tuned, base=None, suite=SUITE, **criteria):
    base = base or Scripted()
    before = snapshot(base, suite)
    return settled(before, snapshot(tuned, suite, before), suite, Criteria(**criteria), lambda: base, lambda: tuned)


def compared(tuned, base=None, suite=SUITE, **criteria):
    return diff(*snapshots(tuned, base, suite, **criteria), Criteria(**criteria))
