"""Print the tables of docs/results/speed.md.

Name parts to run only those: floor, longer, peer, lens, rows, processes, large, tables, half.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np
import torch
import transformers
from workloads import MODELS, floor, markdown, peak_gb, plain, random_pairs, reference_pairs, timed

import wirework as ww
from wirework.api.engine import GROUPINGS
from wirework.circuit.circuit import strongest_first
from wirework.engine.attribute import attribute
from wirework.engine.budget import batches
from wirework.engine.cost import cost_of, operations_per_second
from wirework.engine.metrics import METRICS
from wirework.engine.patch import LARGER_BATCH, preparer
from wirework.engine.tables import table_bytes
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare
from wirework.model.load import load_model, load_shape, load_tokenizer
from wirework.runtime.process_group import ProcessGroup
from wirework.runtime.runtime import Runtime

METRIC = METRICS["logit-diff"]
PEER = Path(__file__).resolve().parents[1] / ".venv-peer" / "bin" / "python"
WORK = {
    "reference": reference_pairs,
    "short": partial(random_pairs, count=24, length=16),
    "chunks": partial(random_pairs, count=24, length=16, chunked=True),
    "long": partial(random_pairs, count=1, length=320),
}
SHAPES = {  # of Llama 3: width, MLP width, layers, heads, tied embeddings
    "1B": (2048, 8192, 16, 32, True),
    "8B": (4096, 14336, 32, 32, False),
    "70B": (8192, 28672, 80, 64, False),
}
LARGE_JOBS = {  # rows and options
    "`attribute` per example, 128 rows": (128, {"per": "example"}),
    "`stability`, 512 rows in 2 subtasks": (512, {"by": "few"}),
    "`stability`, 128 rows in 16 subtasks": (128, {"by": "many"}),
}


def predicted(model, pairs, steps=0):
    return cost_of(model, pairs, METRIC, steps, model.device).operations / operations_per_second(
        model.device, model.dtype
    )


def against_the_floor(works):
    """Time as a ratio to the floor, and peak memory. `patch` is set against one plain forward pass."""
    lines = []
    for name, source in MODELS.items():
        model = load_model(source)
        for work in works:
            pairs = WORK[work](model)
            eap = partial(attribute, model, pairs, METRIC)
            peak, (seconds, least) = peak_gb(eap), timed(eap, partial(floor, model, pairs))
            lines.append([name, work, f"{seconds / least:.2f}", f"{len(pairs) / seconds:.1f}", f"{peak:.2f}"])
            lines[-1] += [f"{predicted(model, pairs) / seconds:.2f}"]
            lines[-1] += ["", ""] if work == "chunks" else [f"{ratio:.2f}" for ratio in ig_and_patch(model, pairs)]
        del model, eap
    header = ["Model", "Pairs", "EAP", "EAP's pairs a second", "Its peak GB", "Predicted / measured time"]
    header += ["EAP-IG, 5 steps", "`patch`"]
    return markdown(header, lines)


def ig_and_patch(model, pairs):
    few = pairs[: (len(pairs) + 1) // 2]
    ig, least = timed(partial(attribute, model, few, METRIC, steps=5), partial(floor, model, few, 5), repeats=1)
    parts = batches(model, pairs, Runtime(), "differing", times=LARGER_BATCH)
    prepared = list(map(preparer(model, pairs, "interchange"), parts))
    half = torch.rand(model.graph.size, generator=torch.Generator().manual_seed(0)).round()  # nothing can be skipped

    def patched():
        for part in prepared:
            METRIC.loss(part(half))

    ours, forward = timed(patched, partial(plain, model, [pair.prompt for pair in pairs]))
    return ig / least, ours / forward


def against_the_peer(name, script, batches):
    if not PEER.exists():
        return "The peers are not installed. `make benchmark` installs them."
    model, lines = load_model(MODELS[name], device="cpu"), []
    for work, sizes in batches.items():
        pairs = WORK[work](model)[: 32 if work == "reference" else 16]
        eap = partial(attribute, model, pairs, METRIC)
        peak, (seconds,), ours = peak_gb(eap), timed(eap), eap().sums[0].numpy() / len(pairs)
        for peer in run_peer(script, model, pairs, sizes):
            theirs = np.array([peer["scores"][model.graph.edge_name(edge)] for edge in range(model.graph.size)])
            error = np.abs(ours - theirs).max() / np.abs(ours).max()
            assert error < 1e-3, f"the scores differ by {error:.2g} of the largest, so the times cannot be compared"
            rates = [f"{len(pairs) / each:.1f}" for each in (seconds, peer["seconds"])]
            lines.append([work, peer["size"], f"{error:.0e}", *rates, f"{peer['seconds'] / seconds:.1f}"])
            lines[-1] += [f"{peak:.2f}", f"{peer['peak']:.2f}"]
    header = ["Pairs", "Its batch", "Largest difference", "Our EAP's pairs a second", "Its", "Ratio"]
    header += ["Our peak GB", "Its"]
    return markdown(header, lines)


def run_peer(script, model, pairs, sizes):
    text = model.tokenizer.decode
    rows = [
        {"clean": text(p.prompt), "corrupt": text(p.other), "length": len(p.prompt)}
        | {"answers": [text(p.answers[0])], "wrong_answers": [text(p.wrong[0])]}
        | {"ids": [p.prompt, p.other, p.answers[0][0], p.wrong[0][0]]}
        for p in pairs
    ]
    with tempfile.TemporaryDirectory() as folder:
        given, found = Path(folder) / "pairs.json", Path(folder) / "scores.json"
        given.write_text(json.dumps(rows))
        script = Path(__file__).with_name(script)
        subprocess.run([PEER, script, given, found, *map(str, sizes)], check=True, stdout=subprocess.DEVNULL)
        return json.loads(found.read_text())


def with_more_rows():
    """Even the smaller run fills a batch, which is what sets the peak."""
    model, lines = load_model(MODELS["pythia"]), []
    common = {"method": "eap", "metric": "logit-diff", "tokenizer": model.tokenizer, "progress": False}
    for name, job in (("find", ww.find), ("stability", partial(ww.stability, by="template"))):
        runs = [partial(job, model.module, "ioi", limit=rows, **common) for rows in (300, 3000)]
        peaks, seconds = [peak_gb(run) for run in runs], timed(*runs, repeats=1)
        lines.append([f"`{name} --method eap`", f"{seconds[0]:.1f}", f"{seconds[1] / seconds[0]:.1f}"])
        lines[-1] += [f"{peak:.2f}" for peak in peaks]
    return markdown(["Job", "Seconds for 300 rows", "Times longer for 3,000", "Peak GB for 300", "For 3,000"], lines)


def with_two_processes():
    def seconds(count):
        launch = [sys.executable, "-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={count}"]
        one_thread = {**os.environ, "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
        return float(subprocess.check_output([*launch, __file__, "--member"], env=one_thread))

    one, two = seconds(1), seconds(2)
    return (
        f"EAP in one process of one thread took {one:.1f} s, and in two {two:.1f} s: {one / two:.2f} times as fast.\n"
    )


def member():
    runtime = Runtime(processes=ProcessGroup.launched("cpu"))
    model = load_model(MODELS["gpt2"], device="cpu")
    pairs = random_pairs(model, 96, 16)
    attribute(model, pairs[:8], METRIC, runtime)
    (seconds,) = timed(partial(attribute, model, pairs, METRIC, runtime), repeats=1)
    if runtime.processes.is_main:
        print(seconds)


def llama(size, layers=None):
    width, hidden, own_layers, heads, tied = SHAPES[size]
    layers = layers or own_layers
    sizes = {"hidden_size": width, "intermediate_size": hidden, "num_hidden_layers": layers, "vocab_size": 128256}
    config = transformers.LlamaConfig(
        **sizes, num_attention_heads=heads, num_key_value_heads=8, tie_word_embeddings=tied
    )
    with torch.device("meta"):
        return transformers.LlamaForCausalLM(config)


def random_llama(size, device, layers=None):
    module = llama(size, layers).to_empty(device=device)
    module.tie_weights()
    module.model.rotary_emb = type(module.model.rotary_emb)(module.config).to(device)
    for weight in module.parameters():
        weight.data.uniform_(-0.03, 0.03).add_(weight.ndim == 1)
    return module


def at_the_papers_size():
    tokenizer, lines = load_tokenizer(MODELS["gpt2"]), []
    for size in SHAPES:
        shape = load_shape(llama(size), tokenizer, None, None, "heads")
        cost = cost_of(
            shape, random_pairs(shape, 1, 512), METRIC, 0, torch.device("cpu"), runtime=Runtime(batch_tokens=512)
        )
        numbers = (cost.operations / 1e12, cost.weight_bytes / 1e9, cost.work_bytes / 1e9)
        lines.append([size, f"{shape.graph.size:,}", *(f"{number:.1f}" for number in numbers)])
    table = markdown(["Shape", "Edges", "EAP's predicted TFLOP", "Weights, GB", "Predicted GB beside them"], lines)
    model, start = load_model(random_llama("1B", "cpu"), tokenizer), time.perf_counter()
    pairs = random_pairs(model, 1, 512)
    idle, peak = peak_gb(lambda: None), peak_gb(partial(attribute, model, pairs, METRIC))
    seconds = time.perf_counter() - start
    times = f"{seconds:.0f} s (predicted: {predicted(model, pairs):.0f} s)"
    return f"{table}\nEAP, measured for 1B: {peak - idle:.1f} GB beside the weights, and {times}.\n"


def on_a_large_graph():
    """Real peaks beside the estimates, on 48 narrow layers of 32 heads. Each job has a process of its own."""
    lines = []
    for job in LARGE_JOBS:
        printed = subprocess.check_output([sys.executable, __file__, "--large-job", job])
        lines.append([job, *(f"{number:.2f}" for number in json.loads(printed))])
    return markdown(["Job, with EAP", "Estimated GB", "Measured GB"], lines)


def large_job(job):
    config = transformers.GPT2Config(n_layer=48, n_head=32, n_embd=64)
    module, tokenizer = transformers.GPT2LMHeadModel(config), load_tokenizer(MODELS["gpt2"])
    count, options = LARGE_JOBS[job]
    rows = [
        {"prompt": f"{n} {n + 1}", "answer": "yes", "counterfactual": f"{n} no", "few": n % 2, "many": n % 16}
        for n in range(count)
    ]
    options = {**options, "method": "eap", "tokenizer": tokenizer, "progress": False}
    by, per = options.get("by"), options.pop("per", None)
    cost = ww.preview(module, rows, **{**options, "by": by or "few"}).cost
    with tempfile.TemporaryDirectory() as folder:
        if by:
            run, estimate = partial(ww.stability, out=Path(folder) / "run"), cost["work_bytes"]
        else:
            pairs = prepare(module, rows, METRICS["nll"], Options(tokenizer=tokenizer)).pairs
            tables = table_bytes(pairs, GROUPINGS[per], 4 * cost["edges"])
            run, estimate = partial(ww.attribute, per=per), cost["work_bytes"] - cost["table_bytes"] + tables
        idle, peak = peak_gb(lambda: None), peak_gb(partial(run, module, rows, **options))
    print(json.dumps([estimate / 1e9, peak - idle]))


def in_half_precision():
    lines = []
    for name, source in MODELS.items():
        models = [load_model(source, dtype=dtype) for dtype in ("float32", "bfloat16")]
        exact, half = (attribute(model, reference_pairs(model)[:8], METRIC).sums[0].numpy() for model in models)
        top = strongest_first(exact)[:1000]
        lines.append([name, f"{np.corrcoef(exact[top], half[top])[0, 1]:.3f}"])
    return markdown(["Model", "Correlation of bfloat16 with float32, EAP's top 1,000 edges"], lines)


PARTS = {
    "floor": partial(against_the_floor, ("reference", "short")),
    "longer": partial(against_the_floor, ("chunks", "long")),
    "peer": partial(against_the_peer, "gpt2", "peer.py", {"reference": (2, 4, 32), "short": (1, 2, 4, 16)}),
    "lens": partial(against_the_peer, "smollm2", "peer_lens.py", {"short": (4, 16)}),
    "rows": with_more_rows,
    "processes": with_two_processes,
    "large": at_the_papers_size,
    "tables": on_a_large_graph,
    "half": in_half_precision,
}

if __name__ == "__main__":
    transformers.logging.disable_progress_bar()
    if sys.argv[1:] == ["--member"]:
        member()
    elif sys.argv[1:2] == ["--large-job"]:
        large_job(sys.argv[2])
    else:
        for part in sys.argv[1:] or PARTS:
            print(PARTS[part](), flush=True)
