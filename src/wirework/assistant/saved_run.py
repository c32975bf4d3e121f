"""The checkpoints of one run as models to measure, each with its own tokenizer and chat template."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any

from wirework.assistant.causes import Cause, causes_of, overflow
from wirework.assistant.local_model import LocalModel, is_assistant
from wirework.assistant.plan import Plan, Request
from wirework.assistant.reply_cache import ReplyCache
from wirework.assistant.suite import Suite
from wirework.engine.score import Score
from wirework.errors import InputError, option, warn
from wirework.inputs.options import Options
from wirework.model import plans
from wirework.model.anatomy import HookedModel
from wirework.model.checkpoints import Checkpoint, architecture
from wirework.model.configs import is_quantised
from wirework.model.language_model import LanguageModel
from wirework.model.load import base_of, load_config, token_notes, whole_config
from wirework.model.saved import Saved
from wirework.model.tokenizer import NoTokenizerError, differences, how_to_give_tokenizer, saved_tokenizer
from wirework.runtime.runtime import Runtime
from wirework.text import listed
from wirework.tracking.anatomy import with_anatomy
from wirework.tracking.tracker import Tracker


class SavedRun:
    """Loads a run's checkpoints, and refuses one that cannot be compared with the first."""

    def __init__(
        self,
        checkpoints: Sequence[Checkpoint],
        base: str | None,
        options: Options,
        circuits: bool | None,
        has_origin: bool = True,
    ) -> None:
        """Take checkpoints that begin with the model before training, if known. `base` is the one the user gave."""
        self.first = checkpoints[0]
        self.last = checkpoints[-1]
        self.base = base
        self.has_origin = has_origin
        self.options = options
        self.circuits = circuits
        self._held: dict[Checkpoint, LanguageModel] = {}
        self._traced: dict[Checkpoint, plans.Plan] = {}
        self._anatomy_notes: list[str] = []
        self._lent_template = ""
        self.notes: list[str] = []
        """How the fine-tune's tokens differ from the first model's."""
        self.has_given_tokenizer = options.tokenizer is not None
        self._noted_differences: list[list[str]] = []
        self._shape = architecture(self.first.on(base))

        # The second model shows, before anything is measured, whether the run fits the first and how its tokens differ.
        second = checkpoints[1] if len(checkpoints) > 1 else None
        if second is not None:
            self._require_alike(second)
        self.options = replace(options, tokenizer=options.tokenizer or self._first_tokenizer(checkpoints))
        if second is not None:
            self._tokenizer(second)
            self.notes += map(warn, token_notes(second.on(base), self.first.on(base)))

    def first_model(self) -> LanguageModel:
        return self.hold(self.first)

    def hold(self, checkpoint: Checkpoint) -> LanguageModel:
        """Return a checkpoint's model, which stays loaded until another is asked for, or `let_go` is called."""
        self._held = {checkpoint: self.load(checkpoint)}
        return self._held[checkpoint]

    def let_go(self) -> None:
        self._held = {}

    def load(self, checkpoint: Checkpoint) -> LanguageModel:
        if checkpoint in self._held:
            return self._held[checkpoint]
        self.let_go()
        self._require_alike(checkpoint)
        model = self.options.language_model(checkpoint.on(self.base), self._tokenizer(checkpoint))
        model, self._anatomy_notes = with_anatomy(model, self.options, self.circuits, False, self.traced(checkpoint))
        if isinstance(model, HookedModel) and model.family is None:
            self._traced[checkpoint] = model.plan
        return model

    def traced(self, checkpoint: Checkpoint) -> plans.Plan | None:
        """Return the anatomy that was traced for a checkpoint. Without circuits, any other's will do."""
        others = self._traced.values() if self.circuits is False else ()
        return self._traced.get(checkpoint) or next(iter(others), None)

    def reads_circuits(self) -> tuple[bool, list[str]]:
        """Return whether the circuits are read, and any note. A model loads only if its config cannot tell."""
        first = self.first.on(self.base)
        if self.circuits is False or (self.options.stated_graph(first) and not is_quantised(whole_config(first))):
            return self.circuits is not False, []
        return isinstance(self.first_model(), HookedModel), self._anatomy_notes

    def tracker_for(self, model: LanguageModel, tracker: Tracker) -> Tracker:
        """Return the tracker of the first model's probes, in this model's tokens."""
        if model.tokenizer is self.options.tokenizer:
            return tracker
        vocabulary, bos = model.config.vocab_size, self.options.bos
        probes = {name: one.retokenised(model.tokenizer, vocabulary, bos) for name, one in tracker.probes.items()}
        return replace(tracker, probes=probes)

    def plan(self, request: Request, score: Score, out: Path, runtime: Runtime) -> Plan:
        """Decide what to read of these models."""
        reads_circuits, notes = self.reads_circuits()
        runtime.announce(notes)
        first = self.first.on(self.base)

        def learns_to_chat() -> bool:
            return self.last != self.first and is_assistant(self.hold(self.last), self.options.runtime)

        of_circuits = score if reads_circuits else None
        plan = request.plan(first, self.first_model, self.options, of_circuits, out, runtime, learns_to_chat)
        if self._lent_template and (self.options.chat or plan.settings.get("assistant")):
            notes = [*notes, warn(self._lent_template)]
        return replace(plan, made=plan.noting([*notes, *self.notes]))

    def backend(self, checkpoint: Checkpoint, stamp: str, suite: Suite, folder: Path, runtime: Runtime) -> LocalModel:
        """Return a checkpoint as a model to ask, which keeps its replies in the folder."""
        model = self.hold(checkpoint)
        is_base = checkpoint == self.first and not checkpoint.on(self.base).needs_base
        cache = ReplyCache.of(model, stamp if is_base else f"{stamp} on {self._first_stamp}", folder)
        return suite.backend(model, runtime, cache)

    @cached_property
    def _first_stamp(self) -> str:
        return self.first.stamp()

    def causes(self, checkpoint: Checkpoint, generates: bool = True) -> tuple[Cause, ...]:
        """Return what is amiss in a checkpoint's files, if the model that it was tuned from is known."""
        if not self.has_origin or checkpoint == self.first:
            return ()
        tuned = checkpoint.on(self.base)
        return causes_of(self.first.on(self.base), tuned, generates) + overflow(tuned, lambda: self.hold(checkpoint))

    def _require_alike(self, checkpoint: Checkpoint) -> None:
        own = architecture(checkpoint.on(self.base))
        if own != self._shape:
            raise InputError(
                f"{checkpoint.name} is {own}, and {self.first.name} is {self._shape}. They cannot be "
                f"compared. If it was trained from another model, give that with {option('base')}."
            )

    def _first_tokenizer(self, checkpoints: Sequence[Checkpoint]) -> Any:
        """Return the earliest tokenizer that was saved, with a later one's chat template if it needs one.

        A Trainer saves a tokenizer only if it was given one, and a base may have no chat template.
        """
        earliest = None
        for checkpoint in (*checkpoints[:2], checkpoints[-1]):
            try:
                tokenizer = saved_tokenizer(checkpoint.on(self.base))
            except NoTokenizerError:
                continue
            if earliest is None:
                earliest = tokenizer
            elif tokenizer.chat_template:
                self._lent_template = (
                    f"{self.first.name} has no chat template, so it is asked in that of {checkpoint.name}."
                )
                earliest.chat_template = tokenizer.chat_template
            if earliest.chat_template:
                break
        if earliest is None:
            raise InputError(
                f"{self.first.name} has no tokenizer. {how_to_give_tokenizer()} Or give the model before it with "
                f"{option('base')}."
            )
        return earliest

    def _tokenizer(self, checkpoint: Checkpoint) -> Any:
        """Return the first model's tokenizer object, unless this checkpoint's own would read differently."""
        first = self.options.tokenizer
        if self.has_given_tokenizer or checkpoint.name == self.first.name:
            return first
        try:
            own = saved_tokenizer(checkpoint.on(self.base))
        except NoTokenizerError:
            return first
        if not own.chat_template:
            own.chat_template = first.chat_template
        found = differences(own, first)
        if not found:
            return first
        if found not in self._noted_differences:
            self._noted_differences.append(found)
            note = (
                f"{checkpoint.name} is read with its own tokenizer. Unlike {self.first.name}, it has {listed(found)}. "
                f"To give every model the same tokens, name one with {option('tokenizer')}."
            )
            self.notes.append(warn(note))
        return own


def origin_of_run(checkpoint: Checkpoint, base: str | None) -> str | None:
    """Return the model before training: the one given, or else the one that an adapter names."""
    if base and Saved(base).needs_base:
        raise InputError(f"The base {base} is an adapter. Give the model that it was trained on.")
    saved = checkpoint.on(base)
    if saved.needs_base:
        return base_of(saved).name
    if base is None and saved.base_name:  # merged weights beside their adapter need no base, but it may be at hand
        with suppress(InputError):
            load_config(saved.base_name)
            return saved.base_name
    return base
