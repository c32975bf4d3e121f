"""The kinds of background text. Any of them serves any skill."""

from collections.abc import Callable, Sequence
from random import Random

from wirework.data.tokens import Tokens
from wirework.engine.predict import predict
from wirework.papers.skill_paths.job_cache import PASSES, Job, JobCache
from wirework.papers.skill_paths.samples import Sample
from wirework.papers.skill_paths.texts import next_token, unpaired
from wirework.store.arrays import Arrays


def own(cache: JobCache, samples: Sequence[Sample]) -> list[Tokens]:
    """Return the background that each sample came with."""
    return [sample.background for sample in samples]


def continued(cache: JobCache, samples: Sequence[Sample]) -> list[Tokens]:
    """Replace each last token by the model's likeliest other token at that place, as the paper's authors do."""
    stems = [sample.original[:-1] or sample.original for sample in samples]

    def likeliest() -> Arrays:
        tokens = predict(cache.model, unpaired(stems), lambda out: next_token(out).topk(2).indices, cache.runtime)
        return {"tokens": tokens.numpy()}

    (found,) = cache.do("Continuing texts", PASSES, [Job(["continued", stems], likeliest)])
    return [
        (*sample.original[:-1], second if first == sample.original[-1] else first)
        for sample, (first, second) in zip(samples, found["tokens"].tolist(), strict=True)
    ]


def shuffled(cache: JobCache, samples: Sequence[Sample]) -> list[Tokens]:
    """Return each sample's tokens in another order, where there is one."""
    random = Random(f"shuffled {cache.seed}")
    start = cache.encoder.start
    texts = []
    for sample in samples:
        body = order = sample.original[len(start) :]
        while order == body and len(set(body)) > 1:
            order = tuple(random.sample(body, len(body)))
        texts.append(start + order)
    return texts


BACKGROUNDS: dict[str, Callable[[JobCache, Sequence[Sample]], list[Tokens]]] = {
    "own": own,
    "continued": continued,
    "shuffled": shuffled,
}
