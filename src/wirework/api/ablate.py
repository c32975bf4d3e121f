"""Run your own code on a model with some of it cut."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Unpack

import torch
from torch import nn

from wirework.api.stored import CircuitLike, edges_of
from wirework.data.load import Data
from wirework.engine.ablate import ablating
from wirework.engine.metrics import METRICS
from wirework.engine.record import mean_states
from wirework.errors import InputError, option
from wirework.inputs.declared import CommonOptions
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare


@contextmanager
def ablate(
    model: nn.Module,
    cut: CircuitLike | None = None,
    *,
    keep: CircuitLike | None = None,
    mean_of: Data | None = None,
    **options: Unpack[CommonOptions],
) -> Iterator[None]:
    """Ablate heads, edges or a circuit in every forward pass and `generate` of a loaded model, within a `with` block.

    The model runs in eval mode and its weights get no gradient. Afterwards it is as it was.

    Args:
        model: A loaded `transformers` model.
        cut: What to cut: the name of a head, an MLP or an edge, a list of names, or a circuit.
        keep: In place of `cut`, a circuit or a list of heads. All other edges are cut.
        mean_of: Rows over whose tokens each node's mean output is taken, for a cut edge to carry. By default it
            carries zero.
        **options: The common options, such as `limit` and `tokenizer`.

    Returns:
        A context manager.

    Example:
        >>> import torch, transformers
        >>> module, tokens = transformers.AutoModelForCausalLM.from_pretrained(model), torch.tensor([[5, 6, 7]])
        >>> with ww.ablate(module, "a1.h0"):
        ...     without_the_head = module(tokens).logits
        >>> torch.equal(module(tokens).logits, without_the_head)
        False
    """
    if not isinstance(model, nn.Module):
        raise InputError("ablate changes a model that you run yourself, so give it a loaded one, and not its name.")
    given = keep if cut is None else cut
    if given is None or (cut is not None and keep is not None):
        raise InputError(f"Say either what to {option('cut')} or what to {option('keep')}.")
    common = Options.of(options)
    common.require_default_graph("ablate")
    probe = None if mean_of is None else prepare(model, mean_of, METRICS["nll"], common, quiet=True)
    loaded = common.model(model, probe.encoder.tokenizer if probe else "none is needed")
    edges = edges_of(given, loaded.graph, to_cut=keep is None)
    means = mean_states(loaded, probe.pairs, common.runtime) if probe else None
    with ablating(loaded, torch.from_numpy(~edges if keep is None else edges), means):
        yield
