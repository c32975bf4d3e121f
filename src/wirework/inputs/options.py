"""The common options once they are checked, and the rows, tokenizer, model and runtime that they lead to."""

import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

from wirework.circuit.graph import Graph
from wirework.circuit.groups import KINDS
from wirework.data.decode import require_known_encoding
from wirework.data.example import Task
from wirework.data.load import Data, load_task
from wirework.data.tokens import MAX_TOKENS, Encoder
from wirework.engine.check import check
from wirework.engine.reading import read_anatomy
from wirework.errors import InputError, choose, option, warn
from wirework.inputs.declared import CommonOptions, PathLike, require_valid
from wirework.model.anatomy import HookedModel, graph_of
from wirework.model.configs import context_of, is_quantised
from wirework.model.families import Family, as_family
from wirework.model.language_model import LanguageModel
from wirework.model.load import (
    Source,
    load_config,
    load_language_model,
    load_tokenizer,
    name_of,
    token_notes,
    whole_config,
)
from wirework.model.plans import Plan
from wirework.model.saved import Saved
from wirework.model.tokenizer import tokenizer_notes
from wirework.runtime.process_group import ProcessGroup
from wirework.runtime.progress import bars
from wirework.runtime.runtime import DEFAULT, Runtime

COMMON = dict.fromkeys(CommonOptions.__annotations__)


@dataclass(frozen=True)
class Options:
    graph: str = "heads"
    limit: int | None = None
    seed: int = 0
    columns: Mapping[str, str] | None = None
    encoding: str | None = None
    bos: bool = True
    chat: bool = False
    max_tokens: int | None = None
    dtype: str | None = None
    base: PathLike | None = None
    """The model under an adapter, in place of the one that it names."""
    tokenizer: Any = None
    tokenizer_name: str | None = None
    """Where the tokenizer came from, if the user named it."""
    family: Family | None = None
    progress: bool = True
    distributed: bool | None = None
    """Whether processes that were launched together share the job, as by default. Then all of them must call it."""
    runtime: Runtime = DEFAULT
    """The device and the token budget. `launch` and `running` add the rest."""
    needs_anatomy: bool = True
    """Whether the job reads the model's senders and receivers, or only its logits."""

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        """Check the options that a user gave, and load a tokenizer that they named."""
        for name in given:
            choose(COMMON, name, "option")
        require_valid(CommonOptions, given)
        values = dict(given)
        runtime = Runtime(values.pop("device", None), values.pop("batch_tokens", None))
        if values.get("family") is not None:
            values["family"] = as_family(values["family"])
        options = cls(**values, runtime=runtime)
        choose(KINDS, options.graph, "graph")
        if not isinstance(options.columns, Mapping | None):
            raise InputError('columns takes a dict of our names and yours, such as {"prompt": "text"}.')
        if options.encoding is not None:
            require_known_encoding(options.encoding)
        if isinstance(options.tokenizer, str | os.PathLike):
            name = os.fspath(options.tokenizer)
            options = replace(options, tokenizer=load_tokenizer(name), tokenizer_name=name)
        return options

    def require_default_graph(self, what: str) -> None:
        if self.graph != Options.graph:
            raise InputError(f"{what} works on the head graph alone. Leave out {option('graph', self.graph)}.")

    def launch(self) -> Runtime:
        """Return the runtime with its processes, and with no progress shown."""
        if self.distributed is not None and not self.distributed:
            return self.runtime
        return replace(self.runtime, processes=ProcessGroup.launched(self.runtime.device))

    @contextmanager
    def running(self) -> Iterator[Runtime]:
        """Yield the runtime of a job, whose progress bars are drawn until the block ends."""
        runtime = self.launch()
        with bars(self.progress and runtime.processes.is_main) as progress:
            yield replace(runtime, progress=progress)

    def alone(self, job: str) -> "Options":
        """Return the options for a job that each process does by itself."""
        if self.distributed:
            warn(f"{option('distributed')} is ignored by {job}, which each process runs by itself.")
        return replace(self, distributed=False)

    def for_loaded(self) -> "Options":
        """Return the options for a model that is on its device and in its precision already."""
        return replace(self, dtype=None, base=None, runtime=replace(self.runtime, device=None))

    def task(self, data: Data) -> Task:
        return load_task(data, limit=self.limit, seed=self.seed, columns=self.columns, encoding=self.encoding)

    def source(self, source: Source) -> Source:
        """Return a named model together with the base and the tokenizer that were named for it."""
        if not isinstance(source, str | os.PathLike):
            return source
        saved = Saved.of(source)
        base = saved.base if self.base is None else os.fspath(self.base)
        tokenizer = saved.tokenizer if self.tokenizer is None else self.tokenizer_name
        return (
            saved
            if (base, tokenizer) == (saved.base, saved.tokenizer)
            else replace(saved, base=base, tokenizer=tokenizer)
        )

    def stated_graph(self, source: Source) -> Graph | None:
        """Return the model's graph without loading its weights, unless it must be traced."""
        return graph_of(whole_config(self.source(source)), self.family, self.graph)

    def encoder(self, source: Source) -> Encoder:
        source = self.source(source)
        if self.needs_anatomy:
            self.stated_graph(source)  # which refuses what it cannot be
        context = context_of(load_config(source))
        if (self.max_tokens or 0) > context:
            raise InputError(f"{name_of(source)} reads at most {context} tokens, not {self.max_tokens}.")
        tokenizer = self.tokenizer or load_tokenizer(source)
        if self.max_tokens:
            return Encoder(tokenizer, self.max_tokens, self.bos, self.chat)
        return Encoder(tokenizer, min(context, MAX_TOKENS), self.bos, self.chat, context)

    def notes(self, source: Source, tokenizer: Any) -> list[str]:
        """Return notes on where a fine-tune's tokens differ from its base's, if it has a base."""
        saved = self.source(source)
        if not isinstance(saved, Saved) or not saved.base_name:
            return []
        if not (saved.needs_base or saved.base):  # merged weights need none, and theirs may be gone
            return []
        base = Saved(saved.base_name)
        notes = token_notes(saved, base)
        if self.tokenizer is None and saved.tokenizer is None:
            notes += tokenizer_notes(saved, tokenizer, base)
        return notes

    def model(self, source: Source, tokenizer: Any = None, merged: bool = False) -> HookedModel:
        """Load a model with its anatomy. To train a saved adapter further, ask for it `merged` into its base."""
        model = self.checked(self._plain_model(source, tokenizer, merged))
        for note in model.notes:
            warn(note)
        return model

    def checked(self, plain: LanguageModel, traced: Plan | None = None) -> HookedModel:
        """Return a loaded model's anatomy. The self-check tests any that is not a known family's on plain weights."""
        model = read_anatomy(plain, self.family or traced, self.graph)
        if model.family and not model.has_known_family and not check(model, slopes=False).passed:
            raise InputError(f"The family given does not describe {model.name}. `check` shows what fails.")
        if model.family and is_quantised(model.module.config) and not check(model, slopes=False).passed:
            raise InputError(f"wirework does not read the quantised {model.name} exactly. `check` shows what fails.")
        return model

    def unchecked_model(self, source: Source) -> HookedModel:
        """Load a model as `model` does, without testing a family's description of it."""
        return read_anatomy(self._plain_model(source), self.family, self.graph)

    def language_model(self, source: Source, tokenizer: Any = None) -> LanguageModel:
        """Take or load a model, with its anatomy only if the job needs that."""
        return self.model(source, tokenizer) if self.needs_anatomy else self._plain_model(source, tokenizer)

    def _plain_model(self, source: Source, tokenizer: Any = None, merged: bool = False) -> LanguageModel:
        self._require_fit(source)
        tokenizer, device = tokenizer or self.tokenizer, self.runtime.device
        return load_language_model(self.source(source), tokenizer, device, self.dtype, merged)

    def _require_fit(self, source: Source) -> None:
        if isinstance(source, str | os.PathLike):
            return
        if self.base is not None:
            raise InputError("base applies to an adapter given by name. A loaded one already has its base.")
        if self.runtime.device or self.dtype:
            raise InputError("device and dtype apply to a model given by name. Move a loaded one yourself.")


def warn_of_ignored(given: Mapping[str, Any], ignored: Collection[str], by: str) -> None:
    """Warn of each of the `ignored` options that was given. `by` says what ignores them."""
    for name in ignored:
        if given.get(name) is not None:
            warn(f"{option(name)} is ignored by {by}.")
