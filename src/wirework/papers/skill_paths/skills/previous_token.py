"""Previous token: `A B`, against `A`."""

from collections.abc import Iterator

from wirework.papers.skill_paths.samples import Sample, SampleSource


def draw(source: SampleSource) -> Iterator[Sample]:
    """Yield distinct pairs of words. The answer, which only gives an accuracy, is how the corpus goes on."""
    following = {
        (tokens[at], tokens[at + 1]): tokens[at + 2]
        for tokens, words in zip(source.passages, source.words, strict=True)
        for at in range(len(tokens) - 2)
        if words[at] and words[at + 1] and tokens[at] != tokens[at + 1]
    }
    for first, second in source.random.sample(list(following), len(following)):
        yield source.of_tokens((first, second), (first,), following[first, second])
