"""Models whose anatomy is traced: experts, recurrences, multipliers, shared norms, and decoders inside others."""

import pytest
import torch
from model_types import reading, tiny_of_type
from oracle import in_graph_order
from planted import planted_rows
from shape_oracle import SHAPES, ShapeOracle
from tiny import awkward_pairs, byte_tokenizer

import wirework as ww
from wirework.engine.attribute import attribute
from wirework.engine.metrics import METRICS
from wirework.engine.patch import patch
from wirework.engine.reading import read_anatomy
from wirework.model.load import load_language_model

PAIRS = [awkward_pairs()[row] for row in (1, 6)]


@pytest.mark.parametrize("shape", SHAPES)
def test_attribute_and_patch_equal_the_oracle(shape, float64):
    module = tiny_of_type(shape, torch.float64)
    model, oracle = read_anatomy(load_language_model(module, byte_tokenizer())), ShapeOracle(module, SHAPES[shape])
    scores = sum(in_graph_order(model.graph, oracle.scores(pair, "nll")) for pair in PAIRS)
    torch.testing.assert_close(attribute(model, PAIRS, METRICS["nll"]).sums[0], scores, rtol=1e-6, atol=1e-9)
    weights = torch.rand(model.graph.size, generator=torch.Generator().manual_seed(0), dtype=torch.float64)
    named = {model.graph.edge_name(edge): weight for edge, weight in enumerate(weights)}
    losses = torch.stack([oracle.patched(pair, "prob-diff", named) for pair in PAIRS])
    torch.testing.assert_close(patch(model, PAIRS, [weights], METRICS["prob-diff"].loss)[0], losses, rtol=1e-6, atol=0)


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("bloom", "By heads, padded"),
        ("cohere2", "By heads, packed"),
        ("falcon", "A node for each mixer and each MLP"),
        ("bert", "A node for each layer"),
        ("xlnet", "Refused"),
    ],
)
def test_the_table_says_how_finely_a_type_is_read(name, how):
    assert reading(name)[0] == how


@pytest.mark.parametrize(("shape", "node"), [("mistral3", "a1.h0"), ("lfm2", "a0"), ("mamba", "a1")])
def test_a_saved_model_of_a_traced_type_goes_from_rows_to_a_page(shape, node, tmp_path, recwarn):
    for saved in (tiny_of_type(shape), byte_tokenizer()):
        saved.save_pretrained(tmp_path / "model")
    circuit = ww.find(tmp_path / "model", planted_rows(4), out=tmp_path / "c.circuit", progress=False)
    assert node in circuit.nodes()
    assert any("so it is one node" in note for note in circuit.made["notes"]) == (shape != "mistral3")
    options = {"edges": len(circuit), "out": tmp_path / "run", "progress": False}
    result = ww.evaluate(tmp_path / "c.circuit", planted_rows(4, 1), **options)
    assert result.faithfulness == pytest.approx(1, abs=1e-3)
    assert (tmp_path / "run/report.html").exists()


def test_a_model_that_lets_its_input_past_the_stream_is_refused_by_the_self_check():
    module, embedded = tiny_of_type("granite"), []
    module.model.embed_tokens.register_forward_hook(lambda _, __, output: embedded.append(output))
    module.model.layers[1].mlp.register_forward_hook(lambda _, __, output: output * embedded[-1])
    with pytest.raises(ww.InputError, match=r"cannot work out the anatomy.*self-check"):
        ww.find(module, planted_rows(4), tokenizer=byte_tokenizer())
