"""The time that whole replies to the built-in prompts take, beside other tools on the same prompts.

python benchmarks/generation.py [MODEL] [PROMPTS OF EACH ABILITY]

llama.cpp is timed too, on the model in 16 bits, if `llama-server` is on the PATH and the model is a Llama.
"""

import shutil
import sys
import tempfile
import time
from pathlib import Path

import torch
from workloads import markdown

from wirework.assistant.backend import Question
from wirework.assistant.local_model import LocalModel
from wirework.assistant.shipped.gguf import serving
from wirework.assistant.shipped.served_model import ServedModel
from wirework.assistant.shipped.server import Server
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


def by_llama(model, prompts):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from gguf_file import write_gguf

    with tempfile.TemporaryDirectory() as folder:
        path = write_gguf(model.module, model.tokenizer, Path(folder, "model.gguf"), model.tokenizer.eos_token)
        with serving(path, "cpu") as (url, key):
            served = ServedModel(Server(url, "model", key, {"temperature": 0}))
            return timed(lambda: served.replies([Question(prompt, TOKENS, 0) for prompt in prompts]))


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
    if shutil.which("llama-server"):
        replies, own = by_llama(model, prompts)
        texts = [model.tokenizer.decode(reply, skip_special_tokens=True).strip() for reply in ours]
        same = sum(text == reply.text for text, reply in zip(texts, replies, strict=True))
        lines.append(["llama.cpp", f"{own:.1f}", f"{own / seconds:.2f}", same])
    print(f"{len(pairs)} prompts, {sum(map(len, ours))} tokens written, on {torch.get_num_threads()} threads")
    print(markdown(["Tool", "Seconds", "Times ours", "Replies equal to ours"], lines))


if __name__ == "__main__":
    main(*sys.argv[1:])
