"""What each sender adds to the logits directly, at a prompt's last token.

With the final norm's scale held at its real value, the logits are a sum over senders. They are taken less their mean
over the vocabulary, which no probability depends on, and before any soft cap.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product

import torch
from torch import Tensor

from wirework.data.tokens import Pair
from wirework.engine.record import last_token
from wirework.model.anatomy import HookedModel
from wirework.model.linears import is_readable, linear_of
from wirework.model.modes import eval_mode
from wirework.model.weights import norm_of
from wirework.runtime.runtime import Runtime


@dataclass(frozen=True)
class Direct:
    normed: Tensor
    """Each sender's share of the unembedding's input, and last the share of the biases. (P, S + 1, D)"""
    weight: Tensor  # (D, V)
    bias: Tensor  # (V,)

    def logits(self, sender: int) -> Tensor:
        """Return all that one sender adds. (P, V)"""
        return self.normed[:, sender] @ self.weight

    def parts(self, tokens: Sequence[int]) -> Tensor:
        """Return what each sender adds to one token of each row, and last what the biases add. (P, S + 1)"""
        parts = torch.einsum("psd,dp->ps", self.normed, self.weight[:, tokens])
        parts[:, -1] += self.bias[list(tokens)]
        return parts


@torch.no_grad()
def direct_effects(model: HookedModel, pairs: Sequence[Pair], runtime: Runtime) -> Direct | None:
    """Return the split, or None if more than a plain norm lies between the stream and a linear unembedding."""
    seen = last_token(model, pairs, runtime)
    if not is_readable(model.unembedding) or seen.read.shape != seen.stream.shape:
        return None
    try:
        forms = [norm_of(model.final_norm, *form, seen.stream) for form in product((0.0, 1.0), (False, True))]
        norm = min(forms, key=lambda one: float((one(seen.stream) - seen.read).norm()))
    except RuntimeError:  # its weight is no gain
        return None
    if (norm(seen.stream) - seen.read).norm() > (0.03 if model.is_half_precision else 1e-3) * seen.read.norm():
        return None
    outputs = torch.cat([seen.outputs, (seen.stream - seen.outputs.sum(1))[:, None]], 1)
    if norm.centred:
        outputs -= outputs.mean(-1, keepdim=True)
    outputs *= norm.standardise(seen.stream)[1][:, None] * norm.gain
    if norm.bias is not None:
        outputs[:, -1] += norm.bias
    with eval_mode(model):
        linear = linear_of(model.unembedding)
    weight, bias = (model.logit_scale * one.to("cpu", model.exact_dtype) for one in (linear.weight, linear.bias))
    return Direct(outputs, weight.sub_(weight.mean(1, keepdim=True)), bias - bias.mean())
