"""The checkpoints of one run as models to measure, each with its own tokenizer and chat template."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from wirework.errors import InputError, option, warn
from wirework.inputs.options import Options
from wirework.inputs.probe import Probe
from wirework.model.anatomy import HookedModel
from wirework.model.checkpoints import Checkpoint, architecture
from wirework.model.load import load_model, token_notes
from wirework.model.tokenizer import NoTokenizerError, differences, how_to_give_tokenizer, listed, saved_tokenizer


class SavedRun:
    def __init__(self, checkpoints: Sequence[Checkpoint], base: str | None, options: Options) -> None:
        """`checkpoints` begin with the model before training, if that is known. `base` is the one the user gave."""
        self.first, self.base, self._given = checkpoints[0], base, options.tokenizer
        self._shape = architecture(self.first.on(base), options.family)
        self.options = options
        for checkpoint in checkpoints[1:2]:
            self._require_alike(checkpoint)
        self.options = replace(options, tokenizer=options.tokenizer or self._first_tokenizer(checkpoints))
        self.notes: list[str] = []
        """How the fine-tune's tokens differ from the first model's."""
        self._noted: list[list[str]] = [[]]
        for checkpoint in checkpoints[1:2]:
            self._tokenizer(checkpoint)
            for note in token_notes(checkpoint.on(base), self.first.on(base), options.family):
                self.notes.append(note)
                warn(note)

    def load(self, checkpoint: Checkpoint) -> HookedModel:
        self._require_alike(checkpoint)
        options, tokenizer = self.options, self._tokenizer(checkpoint)
        saved = checkpoint.on(self.base)
        return load_model(saved, tokenizer, options.runtime.device, options.dtype, options.family, options.graph)

    def probes_for(self, model: HookedModel, probes: Mapping[str, Probe]) -> Mapping[str, Probe]:
        """The first model's probes, in this model's tokens."""
        if model.tokenizer is self.options.tokenizer:
            return probes
        vocabulary = model.config.vocab_size
        return {name: one.retokenised(model.tokenizer, vocabulary, self.options.bos) for name, one in probes.items()}

    def _require_alike(self, checkpoint: Checkpoint) -> None:
        if (own := architecture(checkpoint.on(self.base), self.options.family)) != self._shape:
            raise InputError(
                f"{checkpoint.name} is {own}, and {self.first.name} is {self._shape}. Their circuits cannot be "
                f"compared. If it was trained from another model, give that with {option('base')}."
            )

    def _first_tokenizer(self, checkpoints: Sequence[Checkpoint]) -> Any:
        """A Trainer saves a tokenizer only if it was given one, and a base may have no chat template."""
        usable = None
        for checkpoint in (*checkpoints[:2], checkpoints[-1]):
            with suppress(NoTokenizerError):
                tokenizer = saved_tokenizer(checkpoint.on(self.base))
                if tokenizer.chat_template or not self.options.chat:
                    if usable is not None:
                        warn(f"{self.first.name} has no chat template, so it is read with that of {checkpoint.name}.")
                        usable.chat_template = tokenizer.chat_template
                    return usable or tokenizer
                usable = usable or tokenizer
        if usable is None:
            raise InputError(
                f"{self.first.name} has no tokenizer. {how_to_give_tokenizer()} Or give the model before it with "
                f"{option('base')}."
            )
        return usable

    def _tokenizer(self, checkpoint: Checkpoint) -> Any:
        """The first model's own object, unless this checkpoint's would read differently."""
        first = self.options.tokenizer
        if self._given is not None or checkpoint.name == self.first.name:
            return first
        try:
            own = saved_tokenizer(checkpoint.on(self.base))
        except NoTokenizerError:
            return first
        if self.options.chat and not own.chat_template:
            own.chat_template = first.chat_template
        found = differences(own, first)
        if found not in self._noted:
            self._noted.append(found)
            self.notes.append(
                f"{checkpoint.name} is read with its own tokenizer. Unlike {self.first.name}, it has {listed(found)}. "
                f"To give every model the same tokens, name one with {option('tokenizer')}."
            )
            warn(self.notes[-1])
        return own if found else first
