"""What the benchmarks run on, and the floor that they are measured against."""

import ctypes
import gc
import random
import re
import resource
import statistics
import sys
import time
import warnings
from dataclasses import replace
from pathlib import Path

import torch

from wirework.data.load import load_task
from wirework.data.pairing import pair_up
from wirework.data.tokens import Encoder, Pair
from wirework.model.modes import eval_mode

MODELS = {"gpt2": "openai-community/gpt2", "smollm2": "HuggingFaceTB/SmolLM2-135M", "pythia": "EleutherAI/pythia-70m"}
REFERENCE = Path(__file__).resolve().parents[2] / "shared" / "reference" / "ioi_pairs.jsonl"


def reference_pairs(model):
    """The reference pairs, or where they are absent, built-in ones of the same kind."""
    if not REFERENCE.exists():
        warnings.warn(f"{REFERENCE} is absent, so the built-in ioi task stands in.", stacklevel=1)
    rows = load_task(REFERENCE if REFERENCE.exists() else "ioi", limit=32).examples
    return Encoder(model.tokenizer).pairs(rows, pair_up(rows, 0))[0]


def random_pairs(model, count, length, chunked=False):
    """Random whole words, so no prefix is shared. `chunked` rows serve one another as counterfactuals."""
    draw = random.Random(0)
    words = sorted(i for word, i in model.tokenizer.get_vocab().items() if re.fullmatch("Ġ[a-z]{4,}", word))

    def text(tokens):
        return tuple(draw.choices(words, k=tokens))

    pairs = [Pair(text(length), (text(1),), (text(1),), text(length), row=i, chunk=i // 4) for i in range(count)]
    if not chunked:
        return pairs
    lenders = [pairs[i // 4 * 4 + (i + 1) % 4] for i in range(count)]
    return [replace(p, other=q.prompt, other_answer=q.answers[0]) for p, q in zip(pairs, lenders, strict=True)]


def plain(model, texts, backward=False, tokens=640):
    """The plain decoder over texts batched by length: no unembedding, no weight gradients, no padding."""
    lengths = sorted({len(text) for text in texts})
    with eval_mode(model), torch.set_grad_enabled(backward):
        for length in lengths:
            ids = torch.tensor([text for text in texts if len(text) == length], device=model.device)
            for part in ids.split(max(tokens // length, 1)):
                embedded = model.decoder.get_input_embeddings()(part).requires_grad_(backward)
                stream = model.decoder(inputs_embeds=embedded, use_cache=False)[0]
                if backward:
                    torch.autograd.grad(stream[:, -1].sum(), embedded)


def floor(model, pairs, steps=0):
    """Two forward passes and one backward; for EAP-IG, two forward, then a forward and a backward per step."""
    plain(model, [pair.other for pair in pairs])
    if steps:
        plain(model, [pair.prompt for pair in pairs])
    for _ in range(steps or 1):
        plain(model, [pair.prompt for pair in pairs], backward=True)


def timed(*jobs, repeats=3, clock=time.perf_counter):
    """Each job's median time. They take turns, so that a busy moment slows all alike."""
    times = [[] for _ in jobs]
    for _ in range(repeats):
        for job, own in zip(jobs, times, strict=True):
            gc.collect()
            start = clock()
            job()
            if torch.accelerator.is_available():
                torch.accelerator.synchronize()
            own.append(clock() - start)
    return [statistics.median(own) for own in times]


def peak_gb(job):
    """The most that this process holds while the job runs, model and libraries included."""
    gc.collect()
    if torch.cuda.is_available():
        torch.cuda.reset_peak_memory_stats()
        job()
        return torch.cuda.max_memory_allocated() / 1e9
    if sys.platform == "linux":
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
        job()
        return int(re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e9
    job()
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e9  # since the process began, on macOS


def markdown(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines) + "\n"
