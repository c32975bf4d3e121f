"""The scores that take one backward pass and claim EAP-IG's quality, beside it on held-out rows.

python benchmarks/one_pass.py [MODEL ...]

Both are plain EAP with other derivatives. RelP (Jafari et al. 2025) holds each norm's scale and each activation's gain
constant, and halves a gate's product. GIM (Edin et al. 2025) holds the norms too, shares every product among its
factors, and takes the softmax's derivative at a temperature of 2.
"""

import sys
import warnings
from contextlib import contextmanager, nullcontext
from functools import partial
from unittest import mock

import numpy as np
import torch
from workloads import MODELS, markdown

from wirework.circuit.circuit import first_of, strongest_first
from wirework.engine.attribute import attribute
from wirework.engine.metrics import METRICS, kl
from wirework.engine.patch import patch
from wirework.engine.sublayers.attention_gradients import AttentionGradients
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare
from wirework.model.hooks import Hooks
from wirework.model.load import load_model

ROWS, SHARES, SEEDS = 32, (0.005, 0.02, 0.05), (0, 1)
TASKS = {"ioi": "logit-diff", "greater-than": "prob-diff"}
TEMPERATURE = 2


def through(value, surrogate):
    """Return the value, with the surrogate's gradient."""
    return value.detach() + (surrogate - surrogate.detach())


def frozen_norm(norm, stream):
    is_centred = isinstance(norm, torch.nn.LayerNorm)
    centred = stream - stream.mean(-1, keepdim=True) if is_centred else stream
    variance = centred.detach().square().mean(-1, keepdim=True) + (norm.eps if is_centred else norm.variance_epsilon)
    return through(type(norm).forward(norm, stream), centred * variance.rsqrt() * norm.weight)


def constant_gain(activation, hooks):
    seen = []

    def scaled(output):
        inputs = seen.pop()
        return through(output, inputs * torch.where(inputs == 0, 0.5, output / inputs).detach())

    hooks.before(activation, seen.append)
    hooks.after(activation, scaled)


def gim_attention(query, key, value, attn_mask=None, scale=None, is_causal=False, **_):
    query, key, value = (through(one, share * one) for one, share in ((query, 0.25), (key, 0.25), (value, 0.5)))
    scores = query @ key.mT * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        attn_mask = torch.ones(scores.shape[-2:], dtype=torch.bool).tril()
    if attn_mask is not None:
        scores = scores.masked_fill(~attn_mask, -1e30) if attn_mask.dtype == torch.bool else scores + attn_mask
    # The Jacobian is that of the softer softmax, without the factor that the chain rule would add.
    return through(scores.softmax(-1), through(scores / TEMPERATURE, scores).softmax(-1)) @ value


@contextmanager
def rules(model, method):
    write_rows = AttentionGradients.write_rows

    def without_norms_scale(gradients, *arguments):
        gradients._amounts, gradients._directions = [], []
        write_rows(gradients, *arguments)

    with Hooks() as hooks, mock.patch.object(AttentionGradients, "write_rows", without_norms_scale):
        for name, module in model.module.named_modules():
            if type(module).__name__.endswith("Norm"):
                hooks.attribute(module, "forward", partial(frozen_norm, module))
            elif name.endswith("down_proj"):
                hooks.before(module, lambda product: through(product, product / 2))
            elif method == "relp" and name.endswith((".act", ".act_fn")):
                constant_gain(module, hooks)
        if method == "gim":
            hooks.enter_context(mock.patch("torch.nn.functional.scaled_dot_product_attention", gim_attention))
        yield


METHODS = {"eap": 0, "relp": 0, "gim": 0, "eap-ig, 2 steps": 2, "eap-ig, 5 steps": 5}


def judged(model, task, seed):
    """Return each method's distance of faithfulness from 1, and its KL, each averaged over the sizes."""
    metric, graph = METRICS[TASKS[task]], model.graph
    pairs = prepare(model.module, task, metric, Options(tokenizer=model.tokenizer, limit=2 * ROWS, seed=seed)).pairs
    masks = [np.ones(graph.size, bool), np.zeros(graph.size, bool)]
    for method, steps in METHODS.items():
        with rules(model, method) if method in ("relp", "gim") else nullcontext():
            order = strongest_first(attribute(model, pairs[:ROWS], metric, steps=steps).sums[0].numpy())
        masks += [graph.trim(first_of(order, int(share * graph.size), graph.size)) for share in SHARES]

    def both(out):
        return torch.stack([metric.loss(out), kl(out)], 1)

    losses, divergences = patch(model, pairs[ROWS:], list(map(torch.from_numpy, masks)), both).mean(1).numpy().T
    distances = np.abs((losses[2:] - losses[0]) / (losses[1] - losses[0]))
    return np.stack([one.reshape(len(METHODS), -1).mean(1) for one in (distances, divergences[2:])], 1)


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    for name in sys.argv[1:] or MODELS:
        model, lines = load_model(MODELS.get(name, name)), []
        for task in TASKS:
            runs = np.stack([judged(model, task, seed) for seed in SEEDS], 2)
            cells = ["; ".join(", ".join(f"{x:.2f}" for x in seeds) for seeds in own) for own in runs]
            lines.append([name, f"`{task}`", *cells])
        print(markdown(["Model", "Task", *METHODS], lines), flush=True)
