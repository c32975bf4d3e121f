"""The options that jobs have in common, and the rows, tokenizer and model that they lead to."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, fields, replace
from numbers import Integral
from typing import Any

from wirework.circuit.graph import KINDS
from wirework.data.example import Task
from wirework.data.load import Data, load_task
from wirework.data.tokens import MAX_TOKENS, Encoder
from wirework.engine.check import check
from wirework.engine.team import ALONE, Team
from wirework.errors import InputError, choose
from wirework.model.families import FAMILIES, Family, as_family
from wirework.model.load import Source, load_config, load_model, load_tokenizer, name_of, token_notes
from wirework.model.model import Model, context_of, graph_of
from wirework.model.saved import Saved
from wirework.model.tokenizer import tokenizer_notes


@dataclass(frozen=True)
class Options:
    """What every job that takes a model and data can be told."""

    graph: str = "heads"
    limit: int | None = None
    seed: int = 0
    columns: Mapping[str, str] | None = None
    bos: bool = True
    chat: bool = False
    max_tokens: int | None = None
    batch_tokens: int | None = None
    device: str | None = None
    dtype: str | None = None
    base: str | os.PathLike[str] | None = None
    """The model under an adapter, in place of the one that it names."""
    tokenizer: Any = None
    family: Family | None = None
    progress: bool = True
    distributed: bool = True
    """Whether processes that were launched together share the job. Then every one of them must call it."""
    _tokenizer_name: str | None = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        for name in given:
            choose({field.name: field for field in fields(cls) if not field.name.startswith("_")}, name, "option")
        options = cls(**given)
        choose(KINDS, options.graph, "graph")
        for name, least in {"limit": 1, "seed": 0, "max_tokens": 2, "batch_tokens": 1}.items():
            value = getattr(options, name)
            if value is not None and not (isinstance(value, Integral) and int(value) >= least):
                raise InputError(f"{name} must be a whole number of at least {least}, and is {value!r}.")
        if not isinstance(options.columns, Mapping | None):
            raise InputError('columns takes a dict of our names and yours, such as {"prompt": "text"}.')
        if isinstance(options.tokenizer, str | os.PathLike):
            name = os.fspath(options.tokenizer)
            options = replace(options, tokenizer=load_tokenizer(name), _tokenizer_name=name)
        return options if options.family is None else replace(options, family=as_family(options.family))

    def task(self, data: Data) -> Task:
        return load_task(data, limit=self.limit, seed=self.seed, columns=self.columns)

    def source(self, source: Source) -> Source:
        """A named model together with the base and the tokenizer that were named for it."""
        if not isinstance(source, str | os.PathLike):
            return source
        saved = Saved.of(source)
        base = saved.base if self.base is None else os.fspath(self.base)
        tokenizer = saved.tokenizer if self.tokenizer is None else self._tokenizer_name
        return saved if (base, tokenizer) == (saved.base, saved.tokenizer) else Saved(saved.name, base, tokenizer)

    def encoder(self, source: Source) -> Encoder:
        source = self.source(source)
        context = context_of(config := load_config(source, self.family))
        graph_of(config, self.family, self.graph)  # which refuses what it cannot be
        if (self.max_tokens or 0) > context:
            raise InputError(f"{name_of(source)} reads at most {context} tokens, not {self.max_tokens}.")
        tokenizer = self.tokenizer or load_tokenizer(source)
        return Encoder(tokenizer, self.max_tokens or min(context, MAX_TOKENS), self.bos, self.chat)

    def notes(self, source: Source, tokenizer: Any) -> list[str]:
        """Where a fine-tune's tokens differ from its base's, if it has a base."""
        saved = self.source(source)
        if not isinstance(saved, Saved) or not saved.base_name:
            return []
        if not (saved.needs_base or saved.base):  # merged weights need none, and theirs may be gone
            return []
        base = Saved(saved.base_name)
        notes = token_notes(saved, base, self.family)
        if self.tokenizer is None and saved.tokenizer is None:
            notes += tokenizer_notes(saved, tokenizer, base)
        return notes

    def model(self, source: Source, tokenizer: Any = None, merged: bool = False) -> Model:
        """To train a saved adapter further, ask for it `merged` into its base."""
        if self.base is not None and not isinstance(source, str | os.PathLike):
            raise InputError("base applies to an adapter given by name. A loaded one already has its base.")
        tokenizer = tokenizer or self.tokenizer
        model = load_model(self.source(source), tokenizer, self.device, self.dtype, self.family, self.graph, merged)
        if model.family != FAMILIES.get(model.config.model_type) and not check(model, slopes=False).passed:
            raise InputError(f"The family given does not describe {model.name}. `check` shows what fails.")
        return model

    def team(self) -> Team:
        return Team.launched(self.device) if self.distributed else ALONE
