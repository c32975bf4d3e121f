"""The model's output after a sample's three texts (Figure 2), and where it moves when paths are cut (Figure 3)."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch

from wirework.data.tokens import Tokens
from wirework.engine.predict import predict
from wirework.papers.skill_paths.counting import TEXTS
from wirework.papers.skill_paths.job_cache import PASSES, Job, JobCache
from wirework.papers.skill_paths.texts import next_token, unpaired
from wirework.store.arrays import Arrays

TOP, MOST_SAMPLES = 5, 100


@dataclass(frozen=True)
class Outputs:
    """The model's log-probabilities for the next token, after each of the three texts of some samples."""

    texts: Sequence[Sequence[Tokens]]  # (3, P)
    tokens: list[int]
    """The candidates: every token among the likeliest few after some text."""
    log_probs: Any  # (3, P, tokens)

    @classmethod
    def of(cls, cache: JobCache, texts: Sequence[Sequence[Tokens]]) -> "Outputs":
        texts = [own[:MOST_SAMPLES] for own in texts]

        def run() -> Arrays:
            log_probs = torch.stack([predict(cache.model, unpaired(own), next_token, cache.runtime) for own in texts])
            tokens = log_probs.topk(TOP).indices.unique()
            return {"tokens": tokens.numpy(), "log_probs": log_probs[..., tokens].float().numpy()}

        (found,) = cache.do("Reading outputs", PASSES, [Job(["outputs", texts], run)])
        return cls(texts, found["tokens"].tolist(), found["log_probs"])

    def case(self, cache: JobCache) -> dict[str, Any]:
        """Return the first sample's texts, each with its likeliest next tokens."""
        decode = cache.encoder.tokenizer.decode
        case = {}
        for name, texts, log_probs in zip(TEXTS, self.texts, self.log_probs[:, 0], strict=True):
            likeliest = np.argsort(-log_probs)[:TOP]
            top = [[decode([self.tokens[place]]), float(np.exp(log_probs[place]))] for place in likeliest]
            case[name] = {"text": decode(texts[0][len(cache.encoder.start) :]), "top": top}
        return case

    def shift(self, removed: Any, seed: int) -> dict[str, Any]:
        """Return which of its own three outputs each sample's is nearest once paths are removed, and a map of them all.

        Outputs are square roots of probabilities, so distance is Hellinger's, on the candidates.
        """
        points = np.exp(np.array([*self.log_probs, removed[:MOST_SAMPLES]], float) / 2)  # (4, P, tokens)
        nearest = np.linalg.norm(points[:3] - points[3], axis=-1).argmin(0)
        shares = {name: float((nearest == number).mean()) for number, name in enumerate(TEXTS)}
        if not find_spec("sklearn") or not np.ptp(points, axis=(0, 1)).any():
            return {"nearest": shares, "tsne": None}
        from sklearn.manifold import TSNE

        flat = points.reshape(-1, points.shape[-1])
        places = TSNE(perplexity=min(30, len(flat) / 4), random_state=seed % 2**32).fit_transform(flat)
        drawn = places.astype(float).round(2).reshape(4, -1, 2).tolist()
        return {"nearest": shares, "tsne": dict(zip((*TEXTS, "removed"), drawn, strict=True))}
