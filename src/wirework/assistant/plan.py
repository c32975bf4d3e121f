"""What `watch`, `Monitor` and `repair` will read, from what the user asked for and what the model is."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from wirework.assistant.graded_reply import labels_among
from wirework.assistant.local_model import LocalModel, is_assistant
from wirework.assistant.snapshot import TOKENS
from wirework.assistant.suite import Suite
from wirework.assistant.task_loss import TaskLoss
from wirework.data.everyday import Prompt, everyday_prompts
from wirework.data.prompts import read_prompts
from wirework.engine.metrics import Metric
from wirework.engine.score import Score
from wirework.errors import InputError, option, warn
from wirework.inputs.options import Options
from wirework.inputs.probe import short_hash
from wirework.inputs.task_rows import TaskRows
from wirework.model.language_model import LanguageModel
from wirework.model.load import Source
from wirework.runtime.runtime import Runtime
from wirework.store.earlier import is_earlier
from wirework.store.run import read_run
from wirework.tracking.events import KINDS
from wirework.tracking.probes import (
    Probes,
    SubtaskRules,
    assistant_probes,
    chosen_before,
    default_probes,
    own_probes,
)
from wirework.tracking.readings import CircuitReading, watched_readings
from wirework.tracking.tracker import Tracker

PROMPTS = 48
"""How many prompts are asked, unless the user sets a limit."""
OWN_SHARE = 12
"""An assistant writes one more prompt of its own for this many of ours."""
ALARMS = ("forgetting", "grokking")
"""The events that are always worth a warning."""
EARLIER = "This folder was begun by release 0.1.0, so it goes on with its probes alone. To read replies, give another."


@dataclass(frozen=True)
class Plan:
    tracker: Tracker
    suite: Suite | None
    task: TaskLoss | None
    settings: Mapping[str, Any]
    """What a resumed run must repeat."""
    made: Mapping[str, Any]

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
    prompts: Sequence[Prompt] | bool | None
    generate: bool
    circuits: bool | None
    chat: bool | None
    """What the user said of the chat template, if anything."""
    task: TaskRows | None = None
    answers: Sequence[str] = field(default_factory=list)
    """The answers of some training rows."""

    def reading(self, prompts: Any, task: Any, options: Options) -> "Request":
        """Return the request with these prompts and these rows of the task."""
        for name, value in {"generate": self.generate, "circuits": self.circuits}.items():
            if value not in (True, False, None):
                raise InputError(f"{name} must be True or False, and is {value!r}.")
        if not isinstance(prompts, bool | None):
            columns = options.columns if self.probes is None and task is None else None
            prompts = read_prompts(prompts, columns, encoding=options.encoding, limit=options.limit, seed=options.seed)
            prompts = list({(prompt.text, prompt.kind): prompt for prompt in prompts}.values())
        rows = None if task is None else TaskRows.read(task, options)
        return replace(self, prompts=prompts, task=rows, answers=rows.answers if rows else [])

    def announced(self, asked_for: Collection[str] = ()) -> set[str]:
        """Return the kinds of event to warn of. Someone who names probes is also told when stability moves."""
        stability = [kind for kind in KINDS if kind.startswith("stability") and self.probes is not None]
        return {*ALARMS, *asked_for, *stability}

    def plan(
        self,
        source: Source,
        first: Callable[[], LanguageModel],
        options: Options,
        score: Score | None,
        out: Path,
        runtime: Runtime,
    ) -> Plan:
        """Decide what to read. `first` gives the first model when needed. Without a score, no circuit is read."""
        on_main = runtime.processes.on_main  # so that all processes agree
        held = on_main(lambda: read_run(out)[1] if (out / "run.json").exists() else None)
        is_old = held is not None and is_earlier(held)
        if held is not None:
            chat = bool(held.get("assistant"))
        else:
            has_template = bool(getattr(options.tokenizer, "chat_template", None))
            chat = has_template and self.chat is not False and on_main(lambda: is_assistant(first(), options.runtime))

        if self.probes is not None:
            probes = own_probes(source, self.probes, self.metric, options, self.by)
        elif chat:
            probes = assistant_probes(source, self.metric, options)
        else:
            chosen = on_main(lambda: chosen_before(out) or list(default_probes(first(), self.metric, options)))
            probes = default_probes(first(), self.metric, options, chosen)

        suite, task = None, None
        settings: dict[str, Any] = {"default_probes": self.probes is None, "circuits": score is not None}
        settings |= {"replies": None, "task": None}
        made: dict[str, Any] = {}
        wants_replies = bool(self.prompts) if self.prompts is not None else chat or self.probes is None
        if is_old and self.prompts is None and wants_replies:
            made["notes"] = [EARLIER]
            runtime.announce([EARLIER])
        elif wants_replies:
            suite = self._suite(chat, options)
            if not isinstance(self.prompts, bool | None):
                LocalModel(first(), chat, options.max_tokens).pairs(suite.prompts, TOKENS)  # to refuse one now
            settings["replies"] = suite.fingerprint
            settings["generate"] = self.generate
            made["replies"] = "in the chat template" if chat else "as plain text"
        elif not self.generate:
            warn(f"{option('generate', False)} is ignored, since no replies are read.")
        if self.task:
            task_options = replace(options, chat=chat or options.chat, needs_anatomy=False)
            pairs = self.task.pairs(task_options.encoder(source))
            task = TaskLoss(self.task, task_options.for_loaded())
            settings["task"] = short_hash([(pair.prompt, pair.answers) for pair in pairs])
            made["task"] = self.task.name
        if not is_old:
            settings["assistant"] = chat
        tracker = Tracker(probes, watched_readings(score, self.metric), out, runtime)
        if score and chat and self.probes is None and self.circuits is None:  # they are wanted only to explain harm
            readings = watched_readings(None, self.metric)
            tracker = replace(tracker, readings=readings, on_request=CircuitReading(score, self.metric))
        return Plan(tracker, suite, task, settings, made)

    def _suite(self, chat: bool, options: Options) -> Suite:
        count = options.limit or PROMPTS
        prompts: Sequence[Prompt]
        if not isinstance(self.prompts, bool | None):
            prompts, own = self.prompts, 0
        elif chat:
            prompts, own = everyday_prompts(count, options.seed), count // OWN_SHARE
        else:
            prompts, own = [], count
        return Suite(prompts, own, chat, options.seed, labels_among(self.answers), options.max_tokens, self.generate)
