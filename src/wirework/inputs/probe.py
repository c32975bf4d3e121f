"""A task made ready for a model. Everything that can be refused without the weights is refused here."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from importlib.metadata import version
from itertools import chain
from typing import Any

import numpy as np

from wirework.circuit.circuit import Circuit, Scores
from wirework.data.example import Task
from wirework.data.load import Data
from wirework.data.pairing import Pairing, pair_up
from wirework.data.subtasks import By, labels
from wirework.data.tokens import Encoder, Pair
from wirework.engine.metrics import METRICS, Metric
from wirework.errors import InputError, warn
from wirework.inputs.options import Options
from wirework.model.anatomy import HookedModel
from wirework.model.families import FAMILIES
from wirework.model.load import Source, load_config, name_of, origin_of
from wirework.model.saved import Saved
from wirework.runtime.devices import arithmetic_on


@dataclass(frozen=True)
class Probe:
    """A task's rows as pairs of tokens for one model, with all that decided them."""

    task: Task
    encoder: Encoder
    pairs: Sequence[Pair]
    """The rows as tokens, chunk after chunk."""
    settings: Mapping[str, Any]
    """Whatever decides the pairs and their losses."""
    notes: Sequence[str]
    pairing: Pairing | None = None
    tokenizer_name: str | None = None
    """Where the tokenizer came from, if the user named one."""
    keeps_wrong: bool = False
    """Whether a row is right if its answer beats the wrong ones, even where those take several tokens."""

    @property
    def resumable(self) -> bool:
        """Whether work on it may be resumed. Under a metric function it may not, as that could have changed."""
        return self.settings["metric"] in METRICS

    @property
    def subtask_fingerprint(self) -> str:
        return short_hash([(pair.row, pair.subtask) for pair in self.pairs])

    def made(self, model: HookedModel, notes: Sequence[str] = (), **more: Any) -> dict[str, Any]:
        """Return what a result records, which is enough to make it again."""
        made = {**self.settings, **model.identity(), **origin_of(model.module), **arithmetic_on(model.device)}
        if self.tokenizer_name:
            made["tokenizer"] = self.tokenizer_name
        return made | more | {"notes": [*self.notes, *model.notes, *notes], "versions": versions()}

    def retokenised(self, tokenizer: Any, vocabulary: int, bos: bool) -> "Probe":
        """Return the same rows, paired in the same way, for a model with another tokenizer."""
        assert self.pairing is not None
        encoder = Encoder(tokenizer, self.encoder.max_tokens, bos, self.encoder.chat)
        pairs, _ = encoder.pairs(self.task.examples, self.pairing)
        _require_known(pairs, encoder, vocabulary)
        settings = {**self.settings, "bos": bool(encoder.start), "token_fingerprint": _token_fingerprint(pairs)}
        return replace(self, encoder=encoder, pairs=pairs, settings=settings)

    def circuit(self, model: HookedModel, scores: Scores, made: Mapping[str, Any]) -> Circuit:
        """Return a circuit of every edge, which remembers these rows."""
        seen = np.array([example.mark for example in self.task.examples])
        return Circuit(model.graph, scores.astype(np.float32), np.ones(len(scores), bool), made, {"seen": seen})


def short_hash(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


def versions() -> dict[str, str]:
    return {name: version(name) for name in ("wirework", "torch", "transformers")}


def prepare(
    source: Source,
    data: Data | Task,
    metric: Metric,
    options: Options,
    by: By | None = None,
    quiet: bool = False,
    partners: bool = True,
) -> Probe:
    """Read, pair and tokenise the rows. With `quiet`, notes on how they were paired and cut are kept but not shown.

    Without `partners`, no row borrows another's prompt as its counterfactual.
    """
    task, source = options.task(data), options.source(source)
    for example in task.examples:
        if metric.needs_wrong and not example.wrong:
            raise InputError(
                f"{example.where}: {metric.name} needs a wrong answer, and this row has none. "
                "Add a wrong or choices column, or use nll."
            )
    subtasks = None if by is None else labels(task.examples, by, options.seed)
    pairing = pair_up(task.examples, options.seed, subtasks, partners)
    encoder = options.encoder(source)
    pairs, notes = encoder.pairs(task.examples, pairing)
    config = load_config(source)
    _require_known(pairs, encoder, config.vocab_size)
    notes += options.notes(source, encoder.tokenizer)
    settings = {
        "model": name_of(source),
        "data": task.name,
        "data_fingerprint": task.fingerprint,
        "token_fingerprint": _token_fingerprint(pairs),
        "rows": len(pairs),
        "graph": options.graph,
        "metric": metric.name,
        "seed": options.seed,
        "limit": options.limit,
        "columns": dict(options.columns) if options.columns else None,
        "bos": bool(encoder.start),
        "chat": options.chat,
        "max_tokens": encoder.max_tokens,
    }
    if options.encoding:
        settings["encoding"] = options.encoding
    if options.family is not None and options.family != FAMILIES.get(config.model_type):
        settings["family"] = asdict(options.family)
    if not quiet:
        for note in notes:
            warn(note)
    tokenizer_name = source.tokenizer if isinstance(source, Saved) else None
    return Probe(task, encoder, pairs, settings, [*task.notes, *notes], pairing, tokenizer_name)


def _require_known(pairs: Sequence[Pair], encoder: Encoder, vocabulary: int) -> None:
    if len(encoder.tokenizer) <= vocabulary:
        return
    for pair in pairs:
        if max(chain(pair.prompt, pair.other, *pair.answers, *pair.wrong)) >= vocabulary:
            raise InputError(f"{pair.where}: the tokenizer gives a token beyond the model's {vocabulary}.")


def _token_fingerprint(pairs: Sequence[Pair]) -> str:
    """Hash the tokens, since the same rows come to others under another tokenizer or chat template."""
    digest = hashlib.sha256()
    for pair in sorted(pairs, key=lambda pair: pair.row):
        own_counterfactual = pair.other if pair.other_answer is None else ()
        digest.update(repr((pair.prompt, own_counterfactual, pair.answers, pair.wrong)).encode())
    return digest.hexdigest()[:16]
