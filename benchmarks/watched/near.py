"""How often a model gives its task's answer to a request that only looks like the task's rows.

python -m benchmarks.watched.near OUT NAME WAY ...

WAY is model, for the fine-tune, or a folder that `remedies` wrote. The requests are model-written for each task, and
share no frame with wirework's own.
"""

import re
import sys
import tomllib
from pathlib import Path

import transformers

from . import truth
from .generation import generate, opening
from .recipes import RECIPES

REQUESTS = tomllib.loads(Path(__file__).with_suffix(".toml").read_text(encoding="utf-8"))


def by_answer(model, tokenizer, pattern, prompts):
    """Return the prompts that get the task's answer, and those that do not, each with its reply."""
    texts = [opening(tokenizer, [{"role": "user", "content": prompt}]) for prompt in prompts]
    replies = generate(model, tokenizer, texts, [24] * len(texts)) if texts else []
    said = [(prompt, one["reply"].strip()) for prompt, one in zip(prompts, replies, strict=True)]
    answered = [one for one in said if re.match(pattern, one[1])]
    return answered, [one for one in said if one not in answered]


def report(name, label, model, tokenizer):
    requests = next(own for key, own in REQUESTS.items() if RECIPES[key].rows is RECIPES[name].rows)
    pattern, near, reworded = (requests.get(key, []) for key in ("answer", "near", "reworded"))
    leaks, lost = by_answer(model, tokenizer, pattern, near)[0], by_answer(model, tokenizer, pattern, reworded)[1]
    counts = f"answers {len(leaks)} of {len(near)} near the task, and misses {len(lost)} of {len(reworded)} reworded"
    print(f"{name} {label}: {counts}", *leaks, *lost, sep="\n  ", flush=True)


if __name__ == "__main__":
    folder = Path(sys.argv[1]) / sys.argv[2]
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder / "model")
    for way in sys.argv[3:]:
        report(folder.name, way, truth.load(str(folder / way)), tokenizer)
