import pytest
import torch
from tiny import awkward_pairs, even_pairs, tiny_model

from wirework.engine import steer as steering
from wirework.engine.metrics import nll
from wirework.engine.predict import predict_alike
from wirework.engine.record import last_token
from wirework.engine.steer import AddVector, SetHead, estimate_heads, holding, steer
from wirework.runtime.resume import Resume
from wirework.runtime.runtime import Runtime

FAMILIES = ["gpt2", "llama-3.2", "gpt_neox", "gemma2"]


def plain_log_prob(model, pair, change):
    """One row through the library's own forward pass, with a hook written apart from the engine's."""
    end, answer, handles = len(pair.prompt) - 1, pair.answers[0], []

    def set_head(_, args):
        args[0][0, end, change.head * model.head_width : (change.head + 1) * model.head_width] = change.value

    def add(_, __, output):
        (output[0] if isinstance(output, tuple) else output)[0, end:] += change.vector

    if isinstance(change, SetHead):
        handles.append(model.heads_of(change.layer).out.register_forward_pre_hook(set_head))
    elif change:
        handles.append(model.layers[change.layer].block.register_forward_hook(add))
    with torch.no_grad():
        logits = model.module(torch.tensor([pair.prompt + answer[:-1]])).logits[0, end:]
    for handle in handles:
        handle.remove()
    return logits.log_softmax(-1)[range(len(answer)), answer].sum()


@pytest.mark.parametrize(
    ("family", "tokens"), [*((family, 384) for family in FAMILIES), ("gpt2", 1), ("gemma2", 1), ("mistral", 50)]
)
def test_changes_tried_side_by_side_equal_plain_passes_one_at_a_time(family, tokens, float64, monkeypatch):
    monkeypatch.setattr(steering, "TOKENS", tokens)
    model, pairs, random = tiny_model(family), awkward_pairs(), torch.Generator().manual_seed(0)
    value, vector = (torch.randn(n, generator=random, dtype=torch.float64) for n in (model.head_width, 16))
    changes = [None, SetHead(0, 1, value), SetHead(0, 3, value), SetHead(1, 0, -value)]
    changes += [AddVector(0, vector), AddVector(1, vector)]
    found = steer(model, pairs, changes, lambda out: out.answer_log_probs[:, 0])
    expected = torch.tensor([[plain_log_prob(model, pair, change) for pair in pairs] for change in changes])
    torch.testing.assert_close(found, expected, atol=1e-8, rtol=0)
    assert (found[1:] != found[0]).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_heads_first_order_estimate_is_the_slope_of_plain_passes(family, float64):
    model, pairs, step = tiny_model(family), awkward_pairs(), 1e-6
    values = torch.randn(2, 4, model.head_width, generator=torch.Generator().manual_seed(0)).double()
    found = estimate_heads(model, pairs, values, lambda out: out.answer_log_probs[:, 0])
    actual = last_token(model, pairs).heads
    for place, pair in enumerate(pairs):
        untouched = plain_log_prob(model, pair, None)
        torch.testing.assert_close(found[0, place], untouched)
        for layer, head in [(0, 1), (1, 2)]:
            nudged = actual[place, layer, head].lerp(values[layer, head], step)
            slope = (plain_log_prob(model, pair, SetHead(layer, head, nudged)) - untouched) / step
            torch.testing.assert_close(found[1 + 4 * layer + head, place] - untouched, slope, atol=1e-4, rtol=0)


@pytest.mark.parametrize("family", FAMILIES)
def test_prompts_that_begin_alike_get_their_own_answers_and_run_their_beginning_once(family, float64):
    model, pairs, tokens = tiny_model(family), awkward_pairs()[:3], []
    with model.layers[0].block.register_forward_pre_hook(lambda _, args: tokens.append(args[0].shape[:2].numel())):
        found = predict_alike(model, pairs, lambda out: out.answer_log_probs[:, 0])
    torch.testing.assert_close(found, torch.stack([plain_log_prob(model, pair, None) for pair in pairs]))
    assert tokens[0] == len({pair.prompt[:end] for pair in pairs for end in range(1, len(pair.prompt))})


def test_stopped_steering_carries_on_from_its_last_batch(tmp_path):
    model, pairs, changes, counts = tiny_model(), even_pairs(), [None, AddVector(0, torch.ones(16))], []

    def stopping(label, done, total):
        counts.append(done)
        if counts == [2, 4, 6]:
            raise KeyboardInterrupt

    arguments = (
        model,
        pairs,
        changes,
        nll,
        Runtime(batch_tokens=1, progress=stopping, resume=Resume.of(tmp_path / "state", {})),
    )
    with pytest.raises(KeyboardInterrupt):
        steer(*arguments)
    assert torch.equal(steer(*arguments), steer(*arguments[:4], Runtime(batch_tokens=1)))
    assert counts == [2, 4, 6, 6, 8, 10, 12]


@pytest.mark.parametrize("family", FAMILIES)
def test_the_senders_at_the_last_token_sum_to_the_final_stream(family, float64):
    model, pairs, streams = tiny_model(family), awkward_pairs(), []
    outputs = last_token(model, pairs).outputs
    with model.final_norm.register_forward_pre_hook(lambda _, args: streams.append(args[0][0, -1])):
        for pair in pairs:
            model.module(torch.tensor([pair.prompt]))
    biases = sum(heads.out.bias for _, heads in model.attention if heads.out.bias is not None)
    torch.testing.assert_close(outputs.sum(1) + biases, torch.stack(streams))


def test_held_heads_are_constant_only_within_the_block():
    model, pairs, value = tiny_model("llama"), awkward_pairs(), torch.arange(4.0, dtype=torch.float64)
    before = last_token(model, pairs).heads
    with holding(model, [SetHead(1, 2, value)]):
        held = last_token(model, pairs).heads
    assert torch.equal(last_token(model, pairs).heads, before)
    before[:, 1, 2] = value
    assert torch.equal(held, before)
