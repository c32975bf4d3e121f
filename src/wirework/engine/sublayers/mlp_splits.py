"""The component graph's two ways to split a layer's MLP between the layer's input and its heads.

With X the input, H_h the heads, S their sum plus the attention's bias, and m the MLP on a normed vector
without its biases, a layer's output is X + sum(H_h) + the parts below + the remainder:

    paper   m(X) and each m(H_h). The remainder compensates, so that the MLP's total never changes.
    gated   Write the activation as gate(p) * p, and take the gate and the norm's scale from the whole input
            X + S. The MLP is then linear in X and each H_h, and each gets its exact share.
"""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from wirework.model.weights import MlpWeights


@dataclass(frozen=True)
class MlpSplit:
    parts: Callable[[MlpWeights, Tensor, Tensor], Tensor]
    """From the input and each head's output (1 + H, N, D), and the attention's bias, to their parts (1 + H, N, D)."""
    remainder: Callable[[MlpWeights, Tensor, Tensor, Tensor], Tensor]
    """From the input (N, D), the heads (H, N, D) and the attention's bias, to what is never cut. (N, D)"""
    moves_mlp: bool
    """Whether the layer's real MLP reads the inputs of its parts. If not, the remainder makes up for any change."""


def paper(mlp: MlpWeights, inputs: Tensor, attention_bias: Tensor) -> Tensor:
    return _unbiased(mlp, inputs)


def gated(mlp: MlpWeights, inputs: Tensor, attention_bias: Tensor) -> Tensor:
    """The biases before the gate go with the input's share."""
    norm = mlp.norm
    inputs = torch.cat([inputs[:1] + attention_bias, inputs[1:]])
    whole = inputs.sum(0)
    if norm.centred:
        inputs = inputs - inputs.mean(-1, keepdim=True)
    shares = (inputs * (norm.standardise(whole)[1] * norm.gain)) @ mlp.up.weight.to(inputs)  # (1 + H, N, F)
    shares[0] += mlp.up(torch.zeros_like(norm.gain) if norm.bias is None else norm.bias)
    if mlp.gate:
        gate = mlp.activation(mlp.gate(norm(whole)))
    else:
        before, least = shares.sum(0), torch.finfo(shares.dtype).eps ** 0.5
        before = torch.where(before.abs() < least, least, before)  # the gate is smooth at zero; the quotient is not
        gate = mlp.activation(before) / before
    return (shares * gate) @ mlp.down.weight.to(inputs)


def _paper_remainder(mlp: MlpWeights, stream: Tensor, heads: Tensor, attention_bias: Tensor) -> Tensor:
    attended = heads.sum(0) + attention_bias
    normed = mlp.norm(stream + attended)
    hidden = mlp.activation(mlp.gate(normed)) * mlp.up(normed) if mlp.gate else mlp.activation(mlp.up(normed))
    among_heads = _unbiased(mlp, attended) - _unbiased(mlp, heads).sum(0)
    with_input = hidden @ mlp.down.weight.to(stream) - _unbiased(mlp, stream) - _unbiased(mlp, attended)
    return among_heads + with_input + _biases(mlp, stream, heads, attention_bias)


def _biases(mlp: MlpWeights, stream: Tensor, heads: Tensor, attention_bias: Tensor) -> Tensor:
    return (attention_bias + mlp.down.bias.to(stream)).expand_as(stream)


SPLITS = {
    "paper": MlpSplit(paper, _paper_remainder, moves_mlp=False),
    "gated": MlpSplit(gated, _biases, moves_mlp=True),
}


def _unbiased(mlp: MlpWeights, inputs: Tensor) -> Tensor:
    normed = mlp.norm(inputs)
    hidden = normed @ mlp.up.weight.to(normed)
    hidden = mlp.activation(normed @ mlp.gate.weight.to(normed)) * hidden if mlp.gate else mlp.activation(hidden)
    return hidden @ mlp.down.weight.to(normed)
