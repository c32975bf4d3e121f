"""In-context learning: two demonstrations and a query, against the query alone."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from random import Random

from wirework.data.example import Example
from wirework.data.tokens import spaced
from wirework.errors import InputError, option
from wirework.papers.skill_paths.samples import Sample, SampleSource
from wirework.papers.skill_paths.skills import questions

GENERATED = 3000


def any_task(source: SampleSource) -> Iterator[Sample]:
    return _demonstrated(source, questions.fact, None)


def sentiment(source: SampleSource) -> Iterator[Sample]:
    return _demonstrated(source, questions.sentiment, "{} Sentiment:")


def counting(source: SampleSource) -> Iterator[Sample]:
    return _demonstrated(source, questions.counting, "{} Total:")


def wikidata(source: SampleSource) -> Iterator[Sample]:
    return _demonstrated(source, questions.fact, "{}")


def colours(source: SampleSource) -> Iterator[Sample]:
    return _demonstrated(source, questions.colours, "{}")


def _demonstrated(source: SampleSource, draw: Callable[[Random], Example], template: str | None) -> Iterator[Sample]:
    """Yield a sample with each row as the query. A `template` takes a published row's own words, to be shorter."""
    every = list(islice(source.rows(draw), GENERATED)) if source.data is None else list(source.rows(draw))
    if template:
        every = [replace(row, prompt=template.format(row.text or row.prompt)) for row in every]
    room = (source.max_tokens - len(source.encoder.start)) // 3
    rows = [row for row in every if len(source.encoder.ids(_shown(row))) <= room]
    if len(rows) < len(every):
        source.notes.append(
            f"{source.name}: {len(every) - len(rows):,} of {len(every):,} rows are left out, as three of their "
            f"length would not fit {source.max_tokens} tokens."
        )
    if len({row.answers[0] for row in rows}) < 2 or len({row.prompt for row in rows}) < 3:
        raise InputError(
            f"{source.name}: demonstrations need three rows and two different answers, and {len(rows)} of the "
            f"{len(every)} rows fit {room} tokens each. Give more rows, or raise {option('max_tokens')}."
        )
    for query in {row.prompt: row for row in rows}.values():
        # With two different answers shown, copying the last one is no way to be right.
        others = [row for row in source.random.choices(rows, k=64) if row.prompt != query.prompt]
        second = next((row for row in others if row.answers[0] != others[0].answers[0]), None)
        if second:
            original = _shown(others[0]) + _shown(second) + query.prompt
            yield source.sample(original, query.prompt, query.answers, query.where)


def _shown(row: Example) -> str:
    return f"{row.prompt.rstrip(' ')}{spaced(row.prompt, row.answers[0])}\n"
