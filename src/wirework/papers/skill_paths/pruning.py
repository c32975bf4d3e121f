"""One circuit for each group of texts, by any method."""

import json
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from wirework.circuit.circuit import Circuit, Scores
from wirework.circuit.graph import Indices
from wirework.data.example import Example, Task
from wirework.data.tokens import Pair
from wirework.discovery.methods import METHODS, SETTINGS, gives_size
from wirework.discovery.search import Search
from wirework.engine.metrics import choose_metric
from wirework.errors import InputError, WireworkWarning, choose
from wirework.inputs.probe import Probe
from wirework.model.load import name_of
from wirework.papers.skill_paths.job_cache import CIRCUITS, Job, JobCache
from wirework.papers.skill_paths.texts import explaining
from wirework.runtime.resume import Resume


@dataclass(frozen=True)
class Pruner:
    """A method with its settings. Where those give no size, a circuit keeps `share` of the graph's edges."""

    method: str
    given: Mapping[str, Any]
    share: float

    @classmethod
    def of(cls, written: str, share: float) -> "Pruner":
        """Read a method as the user wrote it: `acdc`, or `acdc:threshold=0.01,one_at_a_time=true`."""
        if not 0 < share <= 1:
            raise InputError(f"The share of edges must be above 0 and at most 1, and is {share}.")
        name, _, listed = written.partition(":")
        method = choose(METHODS, name, "method")
        given = {}
        for item in filter(None, listed.split(",")):
            key, _, value = item.partition("=")
            key = key.strip().replace("-", "_")
            given[key] = _typed(key, value.strip())
        method.settings(given, choose_metric(method.metric))
        return cls(name, given, share)

    @property
    def ablation(self) -> str:
        """What a cut edge carries."""
        return {**METHODS[self.method].defaults, **self.given}.get("ablation", "interchange")

    def settings(self, size: int) -> dict[str, Any]:
        """Return the method's settings in full, for a graph of `size` edges."""
        method = METHODS[self.method]
        given = dict(self.given)
        if "edges" in method.defaults and not gives_size(given):
            given["edges"] = max(round(self.share * size), 1)
        return method.settings(given, choose_metric(method.metric))


class Pruned(NamedTuple):
    kept: list[Indices]
    scores: Scores
    """The mean over groups. (E,)"""
    files: list[str]


def prune(cache: JobCache, pruner: Pruner, label: str, groups: Sequence[Sequence[Pair]]) -> Pruned:
    """Find a circuit for each group of pairs, or read it from the cache."""
    settings = pruner.settings(cache.model.graph.size)
    defaults = METHODS[pruner.method].defaults
    stated = {name: value for name, value in settings.items() if value != defaults[name]}
    jobs = []
    for pairs in groups:
        inputs = [pruner.method, stated, [(pair.prompt, pair.other) for pair in pairs]]
        jobs.append(Job(inputs, partial(_circuit, cache, pruner.method, settings, pairs, inputs)))
    files = [cache.file(CIRCUITS, job.inputs) for job in jobs]
    distinct = dict(zip(files, jobs, strict=True))
    kept = {}
    total = np.zeros(cache.model.graph.size)
    for file, circuit in zip(distinct, cache.do(label, CIRCUITS, list(distinct.values())), strict=True):
        kept[file] = np.flatnonzero(circuit.kept)
        total += files.count(file) * circuit.scores
    return Pruned([kept[file] for file in files], (total / len(jobs)).astype(np.float32), files)


def _circuit(cache: JobCache, name: str, settings: Mapping[str, Any], pairs: Sequence[Pair], inputs: Any) -> Circuit:
    """Find the circuit for the model's own predictions on these pairs, in this process alone."""
    method = METHODS[name]
    pairs = explaining(cache, pairs)
    decode = cache.encoder.tokenizer.decode
    skip = len(cache.encoder.start)
    in_order = sorted(pairs, key=lambda pair: pair.row)
    rows = tuple(Example(decode(pair.prompt[skip:]), (decode(pair.answers[0]),)) for pair in in_order)
    if "agree_on" in settings and len({row.answers[0].strip() for row in rows}) in (1, len(rows)):
        settings = {**settings, "agree_on": ""}  # among so few, it may be that none share an answer, or all do
    made = {"model": name_of(cache.model.module), "rows": len(rows), "metric": method.metric, "seed": cache.seed}
    probe = Probe(Task("skill samples", rows), cache.encoder, pairs, {**made, "bos": bool(skip)}, ())
    runtime = cache.runtime
    if cache.folder:
        runtime = runtime.resuming(Resume.of(cache.folder / ".partial", {"circuit": cache.file(CIRCUITS, inputs)}))
    if len(pairs) == 1:  # then the count of samples shows the progress
        runtime = runtime.quiet()
    search = Search(cache.model, probe, choose_metric(method.metric), cache.seed, runtime.alone())
    with warnings.catch_warnings():  # a method's diagnostics are about a task, and stay in the circuit's notes
        warnings.simplefilter("ignore", WireworkWarning)
        circuit = method(search, settings)
    runtime.resume.clear()
    return replace(circuit, kept=circuit.kept & (circuit.scores != 0))


def _typed(name: str, value: str) -> Any:
    """Read a setting as its declared type. One that no method has is left as text, for the method to refuse."""
    kind = SETTINGS[name].kind if name in SETTINGS else str
    if kind is str:
        return value
    with suppress(ValueError):
        parsed = json.loads(value)
        if type(parsed) is kind or (kind is float and type(parsed) is int):
            return parsed
    wanted = {bool: "true or false", int: "a whole number", float: "a number"}[kind]
    raise InputError(f"A method's {name} should be {wanted}, as in acdc:threshold=0.01, and is {value!r}.")
