"""What `watch`, `Monitor` and `repair` will read, from what the user asked for and what the model is."""

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from random import Random
from typing import Any

from wirework.assistant.abilities import ABILITIES, task, yours
from wirework.assistant.abilities.ability import Ability
from wirework.assistant.abilities.scope import IN_PROSE, SCOPE, scope_of
from wirework.assistant.abilities.task import Grader
from wirework.assistant.causes import KINDS as CAUSES
from wirework.assistant.causes import generation_settings
from wirework.assistant.chat import Prompt
from wirework.assistant.graded_reply import labels_among
from wirework.assistant.local_model import SCORED_TOKENS, is_assistant
from wirework.assistant.prompt_encoder import PromptEncoder, PromptReader
from wirework.assistant.snapshot import SCORED_PROMPTS
from wirework.assistant.suite import LOOKS, TASK_LOOKS, Section, Suite, built_in
from wirework.assistant.task_loss import TaskLoss
from wirework.data.example import Example
from wirework.data.prompts import PromptRow, read_prompts
from wirework.engine.generate import stated_ends
from wirework.engine.metrics import Metric
from wirework.engine.score import Score
from wirework.errors import InputError, choose, option, warn
from wirework.inputs.options import Options
from wirework.inputs.probe import short_hash
from wirework.inputs.task_rows import TaskRows
from wirework.model.language_model import LanguageModel
from wirework.model.load import Source
from wirework.runtime.runtime import Runtime
from wirework.store.earlier import is_earlier
from wirework.store.run import read_run
from wirework.tracking.probes import Probes, SubtaskRules, assistant_probes, chosen_before, default_probes, own_probes
from wirework.tracking.readings import CircuitReading, watched_readings
from wirework.tracking.tracker import Tracker

OPENINGS = 48
"""How many texts a plain model is asked to go on with, unless the user sets a limit."""
EARLIER = (
    "This folder was begun by an earlier release, so it goes on with its probes alone. To read replies, give another."
)


@dataclass(frozen=True)
class Plan:
    tracker: Tracker
    suite: Suite | None
    task: TaskLoss | None
    settings: Mapping[str, Any]
    """What a resumed run must repeat."""
    made: Mapping[str, Any]
    unjudged: tuple[str, ...] = ()
    """The probes that are there only to explain a verdict."""

    def noting(self, notes: Sequence[str]) -> dict[str, Any]:
        """Return what is shown of the run, with these notes too."""
        notes = [*notes, *self.made.get("notes", ())]
        return {**self.made, "notes": notes} if notes else dict(self.made)


@dataclass(frozen=True)
class Request:
    """The arguments that `Monitor` and `watch` share, with the files of prompts and of the task already read."""

    probes: Probes | None
    by: SubtaskRules
    metric: Metric
    prompts: Sequence[PromptRow] | bool | None
    generate: bool
    circuits: bool | None
    chat: bool | None
    """What the user said of the chat template, if anything."""
    task: TaskRows | None = None
    answers: Sequence[str] = field(default_factory=list)
    """The answers of some training rows."""
    grader: Grader | None = None
    task_looks: Sequence[int] = TASK_LOOKS
    benchmarks: Sequence[Ability] = ()
    """More abilities to test, such as tasks of lm-evaluation-harness."""

    def reading(self, prompts: Any, rows: Any, options: Options, grader: Grader | None = None) -> "Request":
        """Return the request with these prompts, and these rows of the task."""
        for name, value in {"generate": self.generate, "circuits": self.circuits}.items():
            if value not in (True, False, None):
                raise InputError(f"{name} must be True or False, and is {value!r}.")
        if grader is not None and not (callable(grader) and rows is not None and self.generate):
            raise InputError(
                f"{option('grader')} takes a function, which grades replies to the rows of {option('task')}."
            )
        if not isinstance(prompts, bool | None):
            columns = options.columns if self.probes is None and rows is None else None
            read = read_prompts(prompts, columns, encoding=options.encoding, limit=options.limit, seed=options.seed)
            prompts = list({(row.example.prompt, row.kind): row for row in read}.values())
        of_task = rows if isinstance(rows, TaskRows | None) else TaskRows.read(rows, options)
        return replace(self, prompts=prompts, task=of_task, answers=of_task.answers if of_task else [], grader=grader)

    def plan(
        self,
        source: Source,
        first: Callable[[], LanguageModel],
        options: Options,
        score: Score | None,
        out: Path,
        runtime: Runtime,
        learns_to_chat: Callable[[], bool] = lambda: False,
    ) -> Plan:
        """Decide what to read. `first` gives the first model when needed. Without a score, no circuit is read."""
        on_main = runtime.processes.on_main  # so that all processes agree
        held = on_main(lambda: read_run(out)[1] if (out / "run.json").exists() else None)
        is_old = held is not None and is_earlier(held)
        if held is not None:
            chat = bool(held.get("assistant"))
        elif self.chat is False or not getattr(options.tokenizer, "chat_template", None):
            chat = False
        else:
            chat = on_main(lambda: is_assistant(first(), options.runtime) or learns_to_chat())

        if self.probes is not None:
            probes = own_probes(source, self.probes, self.metric, options, self.by)
        elif chat:
            probes = assistant_probes(source, self.metric, options)
        else:
            chosen = on_main(lambda: chosen_before(out) or list(default_probes(first(), self.metric, options)))
            probes = default_probes(first(), self.metric, options, chosen)

        suite, task_loss = None, None
        settings: dict[str, Any] = {"default_probes": self.probes is None, "circuits": score is not None}
        settings |= {"replies": None, "task": None}
        made: dict[str, Any] = {}
        wants_replies = bool(self.prompts) if self.prompts is not None else chat or self.probes is None
        if is_old and self.prompts is None and wants_replies:
            made["notes"] = [EARLIER]
            runtime.announce([EARLIER])
        elif wants_replies:
            encoder = replace(PromptEncoder.of(source, options.tokenizer, chat, options.max_tokens), bos=options.bos)
            suite = self.suite(encoder, chat, options)
            if suite.untested is not None and encoder.end_of_turn:
                stated = stated_ends(generation_settings(source))
                suite = replace(suite, ends_as_saved=stated.issuperset(encoder.end_of_turn))
            settings |= {"replies": suite.fingerprint, "generate": self.generate}
            made["replies"] = "in the chat template" if chat else "as plain text"
        elif not self.generate:
            warn(f"{option('generate', False)} is ignored, since no replies are read.")
        self.require_graded(suite)
        if self.grader:
            settings["grader"] = _identity(self.grader)
        if self.task:
            task_options = replace(options, chat=chat or options.chat, needs_anatomy=False)
            pairs, notes = self.task.encoded(task_options.encoder(source))
            task_loss = TaskLoss(self.task, task_options.for_loaded())
            settings["task"] = short_hash([(pair.prompt, pair.answers) for pair in pairs])
            made["task"] = self.task.name
            if notes := [*self.task.notes, *map(warn, notes)]:
                made["notes"] = [*made.get("notes", ()), *notes]
        if not is_old:
            settings["assistant"] = chat

        tracker = Tracker(probes, watched_readings(score, self.metric), out, runtime)
        only_explain = suite is not None and suite.untested is not None and self.probes is None
        if score and only_explain and self.circuits is None:
            readings = watched_readings(None, self.metric)
            tracker = replace(tracker, readings=readings, on_request=CircuitReading(score, self.metric))
        return Plan(tracker, suite, task_loss, settings, made, tuple(probes) if only_explain else ())

    def require_graded(self, suite: Suite | None) -> None:
        """Refuse a grader or a benchmark that would have no replies to grade."""
        if self.grader and not (suite and task.TASK in suite.sections):
            raise InputError(f"{option('grader')} needs an assistant's replies, and rows with prompts and answers.")
        if self.benchmarks and (suite is None or suite.untested is None):
            raise InputError(f"{option('lm_eval')} needs an assistant's replies, and none are graded.")

    def suite(self, encoder: PromptReader, chat: bool, options: Options) -> Suite:
        suite = Suite({}, None, chat, 0, options.seed, labels_among(self.answers), options.max_tokens, self.generate)
        suite = replace(suite, bos=options.bos)
        if not isinstance(self.prompts, bool | None):
            prompts = [prompt_of(row, chat) for row in self.prompts]
            if shortened := sum(not encoder.fits(prompt, SCORED_TOKENS) for prompt in prompts):
                warn(f"Prompts that lost their start to leave room for a reply: {shortened}.")
            sections = {yours.YOURS: Section.of(yours.ability_of(prompts), prompts, [len(prompts)])}
            untested = dict.fromkeys(ABILITIES, "only your prompts were asked")
            untested |= {"stopping": "the base cannot do it", "thinking": "the base does not think on your prompts"}
            if any(prompt.is_opening for prompt in prompts):
                return replace(suite, sections=sections)
        elif chat:
            sections, untested = built_in(encoder, options.seed, options.limit if self.generate else SCORED_PROMPTS)
        else:
            return replace(suite, own=options.limit or OPENINGS)
        if not self.generate:
            return replace(suite, sections=sections)

        looks = [options.limit] if options.limit else None
        more: dict[str, tuple[Ability, Sequence[int]]] = {
            ability.name: (ability, looks or LOOKS) for ability in self.benchmarks
        }
        if rows := [row for row in (self.task.examples if self.task else ()) if isinstance(row, Example)]:
            if yours.YOURS in sections:
                untested[SCOPE.name] = "only your prompts were asked"
            elif scope := scope_of(rows):
                more[SCOPE.name] = scope.ability, looks or LOOKS[1:]  # a leak in one reply of ten would hide in fewer
                suite = replace(suite, scope=scope)
            else:
                untested[SCOPE.name] = IN_PROSE
            more[task.TASK] = task.ability_of(rows, self.grader), looks or self.task_looks  # it comes last
        for name, (ability, counts) in more.items():
            prompts = list(islice(ability.prompts(Random(options.seed)), counts[-1]))
            if fitting := [prompt for prompt in prompts if encoder.fits(prompt, SCORED_TOKENS)]:
                sections[name] = Section.of(ability, fitting, counts)
            if len(fitting) < len(prompts):
                warn(f"Prompts of {name} that are too long for the model, so not asked: {len(prompts) - len(fitting)}.")
        return replace(suite, sections=sections, untested=untested)


def allowed(names: str | Collection[str], more: Collection[str] = ()) -> tuple[str, ...]:
    """Return the abilities and causes that a user allows to change, or refuse an unknown one."""
    known = dict.fromkeys([*ABILITIES, yours.YOURS, task.TASK, SCOPE.name, *more, *CAUSES])
    given = [name.strip() for entry in ([names] if isinstance(names, str) else names) for name in entry.split(",")]
    for name in given:
        choose(known, name, "ability or cause")
    return tuple(sorted(set(given)))


def prompt_of(row: PromptRow, chat: bool) -> Prompt:
    is_opening = row.is_opening or not chat
    prompt = yours.prompt_of(replace(row.example, conversation=None) if is_opening else row.example, not is_opening)
    return replace(prompt, expected={**prompt.expected, "kind": row.kind}, is_opening=is_opening)


def _identity(grader: Grader) -> str:
    """Return what changes with a grader's own code, so that stored grades are not taken for another's."""
    try:
        return short_hash(inspect.getsource(grader))
    except (OSError, TypeError):
        code = getattr(grader, "__code__", None)
        return short_hash((code.co_code, code.co_consts, code.co_names) if code else repr(grader))
