"""How fast the replies of `watch` are written, beside other tools on the same prompts.

python benchmarks/generation.py generate [MODEL]          batched `transformers.generate`
python benchmarks/generation.py llama [MODEL]             llama.cpp, whose `llama-server` must be on the PATH
python benchmarks/generation.py harness ADAPTER           all of `watch`, against lm-evaluation-harness
python benchmarks/generation.py drafts WATCHED ...        how much of a fine-tune's reply is its base's
python benchmarks/generation.py monitor [MODEL]           a milestone of the monitor, against a step of training

The last word may be a precision, such as bfloat16. Times are by the clock, so run nothing else on the same core.
"""

import json
import os
import sys
import tempfile
import time
import urllib.request
import warnings
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import takewhile
from pathlib import Path
from unittest import mock

import huggingface_hub
import peft
import torch
import transformers
from workloads import markdown

import wirework as ww
from wirework.assistant.backend import Question
from wirework.assistant.local_model import LocalModel
from wirework.assistant.shipped.gguf import SLOTS, serving
from wirework.assistant.suite import built_in
from wirework.engine.generate import continuations
from wirework.model.load import load_language_model
from wirework.model.precision import DTYPES

SMALL = "HuggingFaceTB/SmolLM2-135M-Instruct"
BATCHES = (8, 16, 40)
HARNESS_BATCH = 16
STEP = (8, 512)
"""The rows and tokens of a step of training."""


def clocked(job):
    started = time.perf_counter()
    return job(), time.perf_counter() - started


def first_look(name, dtype):
    """Return the model, and the prompts that `watch` asks it first, with their limits."""
    backend = LocalModel(load_language_model(name, dtype=dtype), chat=True)
    sections = built_in(backend.encoder, 0, None)[0].values()
    asked = [Question(prompt, one.ability.tokens, 0) for one in sections for prompt in one.prompts[: one.looks[0]]]
    return backend, backend.pairs([one.prompt for one in asked], 0), [one.limit for one in asked]


def ours(backend, pairs, limits):
    """No reply is cut for looping, so that all the tools write the same."""
    return continuations(backend.model, pairs, limits, backend.ends)


def with_generate(backend, pairs, limits, size):
    """Prompts of one limit go together, in order of length."""
    module, replies, by_limit = backend.model.module, {}, defaultdict(list)
    for place in sorted(range(len(pairs)), key=lambda place: len(pairs[place].prompt)):
        by_limit[limits[place]].append(place)
    for limit, places in by_limit.items():
        for start in range(0, len(places), size):
            some = places[start : start + size]
            ids = {"input_ids": [list(pairs[place].prompt) for place in some]}
            batch = backend.model.tokenizer.pad(ids, padding_side="left", return_tensors="pt").to(module.device)
            written = module.generate(**batch, max_new_tokens=limit, do_sample=False, eos_token_id=list(backend.ends))
            for place, row in zip(some, written[:, batch["input_ids"].shape[1] :].tolist(), strict=True):
                replies[place] = row[: len(list(takewhile(lambda token: token not in backend.ends, row))) + 1]
    return [replies[place] for place in range(len(pairs))]


def with_llama(url, key, pairs, limits):
    def reply(pair, limit):
        body = {"prompt": pair.prompt, "n_predict": limit, "temperature": 0, "return_tokens": True}
        headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
        request = urllib.request.Request(f"{url.removesuffix('/v1')}/completion", json.dumps(body).encode(), headers)
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
            return json.load(response)["tokens"]

    with ThreadPoolExecutor(SLOTS) as pool:
        return list(pool.map(reply, pairs, limits))


def compared(own, others):
    expected, seconds = clocked(own)
    lines = [["wirework", f"{seconds:.0f}", sum(map(len, expected)), "", ""]]
    for name, job in others.items():
        replies, taken = clocked(job)
        same = sum(tuple(one) == other for one, other in zip(replies, expected, strict=True))
        lines.append(
            [name, f"{taken:.0f}", sum(map(len, replies)), f"{same} of {len(replies)}", f"{taken / seconds:.2f}"]
        )
        print(*lines[-1], file=sys.stderr, flush=True)
    print(markdown(["Tool", "Seconds", "Tokens", "Same replies", "Ours is as fast, times"], lines))


def generate(dtype, name=SMALL):
    work = first_look(name, dtype)
    compared(partial(ours, *work), {f"batches of {size}": partial(with_generate, *work, size) for size in BATCHES})


def llama(dtype, name=SMALL):
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from gguf_file import write_gguf

    backend, pairs, limits = first_look(name, dtype)
    os.environ["LLAMA_ARG_THREADS"] = str(torch.get_num_threads())
    with tempfile.TemporaryDirectory() as folder:
        tokenizer = backend.model.tokenizer
        path = write_gguf(backend.model.module, tokenizer, Path(folder, "model.gguf"), tokenizer.eos_token)
        with serving(path, None) as server:
            compared(
                partial(ours, backend, pairs, limits), {"llama.cpp, F16": partial(with_llama, *server, pairs, limits)}
            )


def harness(dtype, adapter):
    """The harness only writes the replies that `watch` wrote. It grades nothing, and reads no probe or divergence."""
    from lm_eval.api.instance import Instance
    from lm_eval.models.huggingface import HFLM

    asked, replies = defaultdict(dict), LocalModel.replies

    def noted(backend, questions):
        for one, pair in zip(questions, backend.pairs([one.prompt for one in questions], 0), strict=True):
            asked[backend.name == adapter][backend.model.tokenizer.decode(list(pair.prompt))] = one.limit
        return replies(backend, questions)

    def with_harness():
        base = peft.PeftConfig.from_pretrained(adapter).base_model_name_or_path
        for is_tuned, limits in asked.items():
            device = "cuda" if torch.cuda.is_available() else "cpu"
            model = HFLM(base, peft=adapter if is_tuned else None, dtype=dtype, device=device, batch_size=HARNESS_BATCH)
            settings = [(text, {"until": [], "max_gen_toks": limit}) for text, limit in limits.items()]
            model.generate_until([Instance("generate_until", {}, one, 0) for one in settings], disable_tqdm=True)

    with (
        tempfile.TemporaryDirectory() as folder,
        mock.patch.object(huggingface_hub.constants, "HF_ASSETS_CACHE", folder),
        mock.patch.object(LocalModel, "replies", noted),
    ):
        watch = partial(ww.watch, adapter, dtype=dtype, progress=False)
        cold = clocked(partial(watch, out=Path(folder, "cold")))[1]
        max(Path(folder, "wirework").iterdir(), key=os.path.getmtime).unlink()  # the fine-tune's replies
        cached = clocked(partial(watch, out=Path(folder, "cached")))[1]
    print(cold, cached, file=sys.stderr, flush=True)
    theirs = clocked(with_harness)[1]
    lines = [
        [name, f"{own:.0f}", f"{theirs:.0f}", f"{theirs / own:.2f}"] for name, own in (("no", cold), ("yes", cached))
    ]
    print(markdown(["The base is cached", "`watch`, seconds", "The harness", "Ours is as fast, times"], lines))


def drafts(_, *folders):
    """A draft can save only the tokens that come before the first on which the two models differ."""
    for folder in folders:
        first, *_, last = ww.load(folder).milestones
        tokenizer = transformers.AutoTokenizer.from_pretrained(first.checkpoint)
        agreeing = total = 0
        for replies in zip(first.replies, last.replies, strict=False):
            before, after = ([*tokenizer.encode(one.text), None] for one in replies)
            agreeing += len(list(takewhile(lambda both: both[0] == both[1], zip(before, after, strict=False))))
            total += len(after)
        print(folder, f"{agreeing / total:.0%} of its tokens")


def monitor(dtype, name=SMALL):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    module = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=dtype)
    module = peft.get_peft_model(module, peft.LoraConfig(target_modules="all-linear"))
    row = torch.randint(len(tokenizer), (1, STEP[1]))
    step = STEP[0] * min(clocked(lambda: module(row, labels=row).loss.backward())[1] for _ in range(2))
    with tempfile.TemporaryDirectory() as out, ww.Monitor(every=1, out=out, tokenizer=tokenizer) as watching:
        first, later = (clocked(partial(watching.step, module, number))[1] for number in range(2))
    print(f"A step takes {step:.0f} seconds, the first milestone {first:.0f}, and a later one {later:.0f}.")
    print(f"That is {later / (200 * step):.1%} of 200 steps.")
    print(f"The first and the last together are a tenth of {10 * (first + later) / step:.0f} steps.")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    part, *words = sys.argv[1:]
    precision = words.pop() if words and words[-1] in DTYPES else "float32"
    {job.__name__: job for job in (generate, llama, harness, drafts, monitor)}[part](precision, *words)
