"""Greater-than: `... from 1732 to 17`, against a start year that ends in `01`."""

import re
from collections.abc import Iterator

from wirework.data.generated import greater_than
from wirework.errors import InputError
from wirework.papers.skill_paths.samples import Sample, SampleSource


def draw(source: SampleSource) -> Iterator[Sample]:
    for row in source.rows(greater_than.draw):
        background, found = re.subn(r"\b([0-9]{2})[0-9]{2}(?=\D+\1\s*\Z)", r"\g<1>01", row.prompt)
        if not found:
            raise InputError(f"{row.where}: for greater-than, the prompt should end like '1732 to the year 17'.")
        yield source.sample(row.prompt, background, row.answers, row.where)
