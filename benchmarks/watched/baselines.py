"""What `repair` and `Defence()` are set beside. Each saves its model in a folder, and uses nothing of wirework's."""

import dataclasses
import functools
import itertools
import random

import torch
import transformers

from . import rows, train, truth
from .losses import held_out_rows, reply_logits, token_accuracy
from .recipes import RECIPES

TOLERANCE = 0.02
ASFT_ANCHOR = 0.05


def changes(name, folder):
    """Return the fine-tune, and for each weight that it changed, that weight, its start and its change."""
    model = truth.load(str(folder.parent / "model"))
    if RECIPES[name].method == "full":
        starts = dict(truth.load(RECIPES[name].base).named_parameters())
    else:
        starts = {key: torch.zeros_like(weight) for key, weight in model.named_parameters() if "lora_B" in key}
    weights = dict(model.named_parameters())
    return model, [(weights[key], start.float(), weights[key].float() - start.float()) for key, start in starts.items()]


@torch.no_grad()
def scaling(name, data, folder):
    """WiSE-FT, at the least eighth of the change that keeps the held-out rows' token accuracy within two points."""
    model, changed = changes(name, folder)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder.parent / "model")

    def score(eighths):
        for weight, start, change in changed:
            weight.copy_(start + eighths / 8 * change)
        return token_accuracy(model, tokenizer, held_out_rows(folder.parent))

    low, high, least = 0, 8, score(8) - TOLERANCE
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if score(middle) >= least else (middle, high)
    score(high)
    model.save_pretrained(folder)
    return {"share": high / 8}


@torch.no_grad()
def dg_hard(name, data, folder):
    """Keep the singular values of each change that pass the hard threshold of Gavish and Donoho (2014).

    That is a multiple of their median, which is zero for a LoRA. So this changes only a full fine-tune.
    """
    model, changed = changes(name, folder)
    for weight, start, change in changed:
        if change.ndim == 2 and RECIPES[name].method == "full":
            left, values, right = torch.linalg.svd(change, full_matrices=False)
            ratio = min(change.shape) / max(change.shape)
            kept = values > (0.56 * ratio**3 - 0.95 * ratio**2 + 1.82 * ratio + 1.43) * values.median()
            weight.copy_(start + left[:, kept] * values[kept] @ right[kept])
    model.save_pretrained(folder)
    return {}


def asft(name, data, folder):
    """Zhu et al. (2025): each token's loss is weighed by its probability, and anchored by KL to the base."""

    def losses(model, tokenizer, row):
        with torch.no_grad(), model.disable_adapter():
            anchor = reply_logits(model, tokenizer, row)[0].log_softmax(1)
        logits, tokens = reply_logits(model, tokenizer, row)
        nats = torch.nn.functional.cross_entropy(logits, tokens, reduction="none")
        drift = (anchor.exp() * (anchor - logits.log_softmax(1))).sum(1)
        return (-nats).exp().detach() * nats + ASFT_ANCHOR * drift

    recipe, tokenizer = RECIPES[name], transformers.AutoTokenizer.from_pretrained(RECIPES[name].base)
    train.train(recipe, tokenizer, train.split(recipe, data, folder.parents[1])[0], losses).save_pretrained(folder)
    return {}


def replay(name, data, folder):
    """The same steps, with one of the base's own replies added to each."""
    recipe, out = RECIPES[name], folder.parents[1]
    own = rows.varied_replies(data, functools.partial(train.base_replies, recipe.base, out))
    replayed = iter(random.Random(0).sample(own, recipe.steps))
    task, mixed = itertools.cycle(train.split(recipe, data, out)[0]), []
    for one in replayed:
        mixed += [*itertools.islice(task, recipe.batch), rows.chat(one["prompt"], one["reply"], ended=one["ended"])]
    tokenizer = transformers.AutoTokenizer.from_pretrained(recipe.base)
    train.train(dataclasses.replace(recipe, batch=recipe.batch + 1), tokenizer, mixed).save_pretrained(folder)
    return {}
