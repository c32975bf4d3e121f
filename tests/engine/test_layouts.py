"""The padded layout, opaque sublayers, and models that are read without their anatomy."""

import numpy as np
import pytest
import torch
import transformers
from oracle import Oracle, in_graph_order
from tiny import CONFIGS, VOCABULARY, awkward_pairs, byte_tokenizer, even_pairs, tiny_model, tiny_module

from wirework.circuit.circuit import Circuit, read_circuit
from wirework.data.tokens import Pair
from wirework.engine.attribute import attribute
from wirework.engine.check import check
from wirework.engine.layouts import lay_out
from wirework.engine.metrics import METRICS, nll
from wirework.engine.patch import patch
from wirework.engine.predict import logits_of, predict
from wirework.model.anatomy import HookedModel
from wirework.model.families import FAMILIES, Family
from wirework.model.load import load_language_model, reload

NLL = METRICS["nll"]
SIZES = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 4, "vocab_size": VOCABULARY}
LFM2 = Family(
    final_norm="embedding_norm",
    attention_norm="operator_norm",
    mlp_norm="ffn_norm",
    mlp="feed_forward",
    out="out_proj",
    mlp_up=None,
)


def unknown_module(kind, **config):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        module = transformers.AutoModelForCausalLM.from_config(
            transformers.AutoConfig.for_model(kind, **SIZES | config)
        )
        for name, weight in module.named_parameters():
            weight.data = 0.3 * torch.randn_like(weight) + (weight.ndim == 1 and name.endswith("weight"))
    return module.eval()


def plain_nll(module, pair):
    def log_prob(answer):
        logits = module(torch.tensor([pair.prompt + answer[:-1]])).logits[0, len(pair.prompt) - 1 :]
        return logits.log_softmax(-1)[range(len(answer)), answer].sum()

    length = sum(map(len, pair.answers)) / len(pair.answers)
    return -torch.stack([log_prob(answer) for answer in pair.answers]).logsumexp(0) / length


@pytest.mark.parametrize(("family", "metric", "steps"), [("gpt2", "logit-diff", 0), ("mistral", "nll", 2)])
def test_padded_batches_give_the_oracles_scores_and_losses(float64, family, metric, steps):
    model, pairs = tiny_model(family), awkward_pairs()
    model.takes_trees, oracle = False, Oracle(model.module)
    scores = attribute(model, pairs, METRICS[metric], steps=steps, group=lambda pair: pair.row).sums
    expected = torch.stack([in_graph_order(model.graph, oracle.scores(pair, metric, steps)) for pair in pairs])
    torch.testing.assert_close(scores, expected)

    weights = torch.rand(model.graph.size, dtype=torch.float64, generator=torch.Generator().manual_seed(0))
    named = {model.graph.edge_name(edge): weight for edge, weight in enumerate(weights)}
    (losses,) = patch(model, pairs, [weights], METRICS[metric].loss)
    torch.testing.assert_close(losses, torch.stack([oracle.patched(pair, metric, named) for pair in pairs]))


@pytest.mark.parametrize("family", ["gpt2", "olmo2"])
def test_attention_as_one_opaque_node_scores_the_sum_of_its_heads_edges(float64, family):
    module, pairs = tiny_module(family, torch.float64), even_pairs(2)
    name = FAMILIES[module.config.model_type].attention
    model = HookedModel(module, byte_tokenizer(), family, FAMILIES[module.config.model_type], opaque={0: name})
    expected, oracle = np.zeros(model.graph.size), Oracle(module)
    for pair in pairs:
        for edge, score in oracle.scores(pair, "nll").items():
            ends = ["a0" if end.startswith("a0.") else end for end in edge.split("->")]
            expected[model.graph.edge_index("->".join(ends))] += score
    np.testing.assert_allclose(attribute(model, pairs, NLL).sums[0], expected, atol=1e-9)


def test_a_model_whose_layers_differ_passes_the_self_check_and_its_circuit_is_stored(tmp_path):
    layers = {"layer_types": ["conv", "full_attention"], "num_key_value_heads": 2, "intermediate_size": 24}
    module = unknown_module("lfm2", **layers, block_auto_adjust_ff_dim=False)
    model = HookedModel(module, byte_tokenizer(), "lfm2", LFM2, opaque={0: "conv"})
    assert model.graph.senders == ("input", "a0", "m0", "a1.h0", "a1.h1", "a1.h2", "a1.h3", "m1")
    assert reload(model).graph == model.graph
    found = check(model)
    assert found.passed and "scores match finite differences" in repr(found)

    scores = attribute(model, even_pairs(2), NLL).sums[0].numpy()
    Circuit(model.graph, scores, scores > 0).save(tmp_path / "hybrid.circuit")
    assert read_circuit(tmp_path / "hybrid.circuit").graph == model.graph


@pytest.mark.parametrize(
    ("kind", "config"),
    [("opt", {"ffn_dim": 24, "word_embed_proj_dim": 8}), ("granite", {"intermediate_size": 24, "logits_scaling": 3.0})],
)
def test_the_loss_of_a_model_read_without_its_anatomy_is_its_own(kind, config):
    module, pairs = unknown_module(kind, **config), awkward_pairs()
    losses = predict(load_language_model(module, byte_tokenizer()), pairs, nll)
    with torch.no_grad():
        torch.testing.assert_close(losses, torch.stack([plain_nll(module, pair) for pair in pairs]))


@pytest.mark.parametrize("family", CONFIGS)
def test_a_system_prompt_runs_once_and_every_row_reads_as_it_does_alone(family):
    model, system = tiny_model(family), tuple(range(1, 11))
    prompts = [(20,), (20,), (20, 21), (22, 23, 24), (22, 25)]  # the third is the first with its answer begun
    pairs = [Pair(system + prompt, ((21, 30 + number),), chunk=number) for number, prompt in enumerate(prompts)]
    batch = lay_out(model, pairs, "shared")
    assert batch.tokens < sum(len(pair.prompt) for pair in pairs) / 2
    with torch.no_grad():
        alone = torch.stack([plain_nll(model.module, pair) for pair in pairs])
        log_probs = logits_of(model, batch, batch.answers.reads).log_softmax(-1)
    torch.testing.assert_close(predict(model, pairs, nll), alone)
    torch.testing.assert_close(-log_probs[batch.answers.read, batch.answers.token].view(-1, 2).mean(1), alone)
