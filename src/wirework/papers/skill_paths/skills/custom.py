"""The user's own skill: rows of `original` and `background`, and if it has one, `answer`."""

from collections.abc import Iterator

from wirework.data.corpus import read_records
from wirework.data.decode import has_lookalikes
from wirework.data.record import MissingColumnError, column_name
from wirework.errors import InputError, option
from wirework.papers.skill_paths.samples import Sample, SampleSource

COLUMNS = ("original", "background", "answer")


def draw(source: SampleSource) -> Iterator[Sample]:
    columns = {ours: column_name(theirs) for ours, theirs in source.columns.items() if ours in COLUMNS}
    samples, with_lookalikes = [], []
    try:
        for record in read_records(source.data, {*COLUMNS, *columns.values()}, source.encoding):
            row = record.renamed(columns)
            column = next((name for name in ("answer", "answers") if name in row.fields), None)
            answers = row.texts(column)
            original, background = row.text("original"), row.text("background")
            samples.append(source.sample(original, background, answers, row.where))
            if has_lookalikes(f"{original} {background}"):
                with_lookalikes.append(row.where)
    except MissingColumnError as error:
        if samples:
            raise
        mapping = option("columns", {"original": "NAME", "background": "NAME"})
        raise InputError(
            f"{error.where}: {source.name} is not a built-in skill, so its file needs the columns original and "
            f"background, and it has: {', '.join(error.found)[:500]}. Add a header, or use {mapping}."
        ) from None
    unanswered = [sample for sample in samples if not sample.answers]
    if 0 < len(unanswered) < len(samples):
        where = unanswered[0].where
        raise InputError(f"{where}: has no answer, and other rows have one. Give one in all, or in none.")
    if with_lookalikes:
        source.notes.append(f"{with_lookalikes[0]}: has a no-break space, an invisible character or a separate accent.")
    return iter(source.random.sample(samples, len(samples)))
