"""How plain EAP fares beside two-step EAP-IG as a model grows sure. Its figures are in docs/results/circuits.md.

python benchmarks/saturation.py trained [SEED ...]
python benchmarks/saturation.py pretrained [MODEL [TASK ...]]
"""

import sys
import warnings
from collections import defaultdict

import numpy as np
import torch
import transformers
from workloads import MODELS, markdown

from wirework.circuit.circuit import first_of, strongest_first
from wirework.data.tokens import Pair
from wirework.engine.attribute import attribute
from wirework.engine.metrics import METRICS
from wirework.engine.patch import patch
from wirework.engine.predict import predict
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare
from wirework.model.load import load_model, load_tokenizer
from wirework.similarity.kernels import retention

SYMBOLS, LENGTH, ROWS, MOST_STEPS = 12, 5, 128, 800
LEVELS = (0.5, 0.8, 0.9, 0.95, 0.99, 0.999)
COLUMNS = ["Effect seen, EAP", "EAP-IG", "Halves agree, EAP", "EAP-IG", "Faithfulness, EAP", "EAP-IG"]
RULES = {
    "lookup": lambda x: (5 * x[:, 1] + 3) % SYMBOLS,
    "greatest": lambda x: x[:, :3].amax(1),
    "sum": lambda x: (x[:, 0] + x[:, 2]) % SYMBOLS,
}


def draw(rule, rows, generator):
    prompts = torch.randint(SYMBOLS, (rows, LENGTH), generator=generator)
    prompts[:, -1] = SYMBOLS
    return prompts, rule(prompts)


def pairs_of(rule, generator):
    """Each row's counterfactual is a fresh prompt with another answer, which is the row's wrong one."""
    own, other = ([part.tolist() for part in draw(rule, 2 * ROWS, generator)] for _ in range(2))
    rows = [row for row in zip(*own, *other, strict=True) if row[1] != row[3]][:ROWS]
    return [Pair(tuple(x), ((a,),), ((b,),), tuple(y), row=i, chunk=i) for i, (x, a, y, b) in enumerate(rows)]


def confidence(model, pairs):
    return predict(model, pairs, METRICS["nll"].loss).neg().exp().median().item()


def as_it_learns(rule, seed, tokenizer):
    """Yield each level of confidence as a two-layer Llama passes it, with the model then."""
    torch.manual_seed(seed)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2, "num_attention_heads": 8}
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=SYMBOLS + 1, **sizes))
    optimiser, levels = torch.optim.AdamW(module.parameters(), 2e-3, (0.9, 0.98)), list(LEVELS)
    for _ in range(MOST_STEPS):
        prompts, answers = draw(rule, 64, None)
        losses = torch.nn.functional.cross_entropy(module(prompts).logits[:, -1], answers, reduction="none")
        if losses.neg().exp().median() >= levels[0]:
            yield levels.pop(0), load_model(module, tokenizer)
        if not levels:
            return
        optimiser.zero_grad()
        losses.mean().backward()
        optimiser.step()


def judged(model, pairs, held_out, metric, steps, share=0.2):
    """The share of the counterfactuals' effect that the edges into the logits add up to, the agreement of two
    halves of the rows, and the held-out faithfulness of the strongest `share` of the edges."""
    halves = attribute(model, pairs, METRICS[metric], steps=steps, group=lambda pair: pair.row % 2).sums.numpy()
    size, order = model.graph.size, strongest_first(halves.sum(0))
    kept = [torch.from_numpy(first_of(order, count, size)) for count in (size, 0, int(share * size))]
    full, empty, circuit = patch(model, held_out, kept, METRICS["logit-diff"].loss).mean(1).tolist()
    clean, cut = patch(model, pairs, kept[:2], METRICS[metric].loss).sum(1).tolist()
    seen = halves[:, model.graph.into_logits].sum() / (cut - clean)
    return seen, retention(*halves), (circuit - empty) / (full - empty)


def trained(*seeds):
    tokenizer, found = load_tokenizer(MODELS["gpt2"]), defaultdict(list)
    for seed in map(int, seeds or (1, 2, 3)):
        for name, rule in RULES.items():
            generator = torch.Generator().manual_seed(seed)
            pairs, held_out = pairs_of(rule, generator), pairs_of(rule, generator)
            for level, model in as_it_learns(rule, seed, tokenizer):
                for metric in ("nll", "prob-diff", "logit-diff"):
                    plain, integrated = (judged(model, pairs, held_out, metric, steps) for steps in (0, 2))
                    found[metric, level].append(np.stack([plain, integrated], 1).ravel())
                    print(seed, name, level, metric, np.round(found[metric, level][-1], 2), file=sys.stderr)
    lines = [
        [f"`{metric}`", level, len(runs), *(f"{mean:.2f}" for mean in np.mean(runs, 0))]
        for (metric, level), runs in sorted(found.items())
    ]
    print(markdown(["Metric", "Confidence", "Runs", *COLUMNS], lines))


def pretrained(name="gpt2", *tasks):
    model, lines = load_model(MODELS.get(name, name)), []
    for task in tasks or ("ioi", "copying", "greater-than"):
        pairs = prepare(model.module, task, METRICS["nll"], Options(tokenizer=model.tokenizer, limit=48)).pairs
        both = [judged(model, pairs[:32], pairs[32:], "nll", steps, share=0.02) for steps in (0, 2)]
        lines.append([f"`{task}`", *(f"{x:.2f}" for x in (confidence(model, pairs[:32]), *np.stack(both, 1).ravel()))])
    print(markdown(["Task", "Confidence", *COLUMNS], lines))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    {"trained": trained, "pretrained": pretrained}[sys.argv[1]](*sys.argv[2:])
