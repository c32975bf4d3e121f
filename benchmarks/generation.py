"""The time that whole replies to the built-in prompts take, beside `transformers.generate` on the same prompts.

python benchmarks/generation.py [MODEL] [PROMPTS OF EACH ABILITY]
"""

import sys
import time

import torch
from workloads import markdown

from wirework.assistant.local_model import LocalModel
from wirework.assistant.suite import built_in
from wirework.engine.generate import continuations
from wirework.model.load import load_language_model

TOKENS = 96
BATCHES = (16, 64)


def timed(job):
    started = time.perf_counter()
    return job(), time.perf_counter() - started


@torch.no_grad()
def by_generate(model, pairs, ends, size):
    """The prompts are sorted by length, as lm-evaluation-harness sorts them."""
    order, found = sorted(range(len(pairs)), key=lambda place: len(pairs[place].prompt)), {}
    for start in range(0, len(order), size):
        places = order[start : start + size]
        rows = {"input_ids": [list(pairs[place].prompt) for place in places]}
        batch = model.tokenizer.pad(rows, padding_side="left", return_tensors="pt")
        output = model.module.generate(**batch, max_new_tokens=TOKENS, do_sample=False, eos_token_id=sorted(ends))
        for place, row in zip(places, output[:, batch["input_ids"].shape[1] :].tolist(), strict=True):
            found[place] = tuple(row[: next((at + 1 for at, token in enumerate(row) if token in ends), None)])
    return [found[place] for place in range(len(pairs))]


def main(name="HuggingFaceTB/SmolLM2-135M-Instruct", each="8"):
    model = load_language_model(name, device="cpu")
    backend = LocalModel(model, chat=True)
    prompts = [prompt for section in built_in(backend.encoder, 0, int(each))[0].values() for prompt in section.prompts]
    pairs = backend.pairs(prompts, TOKENS)
    continuations(model, pairs[:2], 2, ())  # which reads the weights from disk
    ours, seconds = timed(lambda: continuations(model, pairs, TOKENS, backend.ends))
    lines = [["wirework", f"{seconds:.1f}", "1", len(ours)]]
    for size in BATCHES:
        theirs, own = timed(lambda size=size: by_generate(model, pairs, backend.ends, size))
        same = sum(one == other for one, other in zip(ours, theirs, strict=True))
        lines.append([f"`generate`, {size} at a time", f"{own:.1f}", f"{own / seconds:.2f}", same])
    print(f"{len(pairs)} prompts, {sum(map(len, ours))} tokens written, on {torch.get_num_threads()} threads")
    print(markdown(["Tool", "Seconds", "Times ours", "Replies equal to ours"], lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
