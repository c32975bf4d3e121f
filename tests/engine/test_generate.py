"""Generation in batches, against `transformers.generate` on one prompt at a time."""

import peft
import pytest
import torch
from model_types import tiny_of_type
from tiny import byte_tokenizer, tiny_module
from transformers import GenerationConfig

from wirework.data.tokens import Pair
from wirework.engine import lean
from wirework.engine.decoding.rules import as_saved
from wirework.engine.decoding.streamed import Stream, stream_of
from wirework.engine.generate import continuations
from wirework.model.foreign import has_onednn
from wirework.model.load import load_language_model, load_model
from wirework.runtime.runtime import Runtime

SYSTEM = tuple(range(30, 42))
RANDOM = torch.Generator().manual_seed(0)
PROMPTS = [
    Pair(start + tuple(torch.randint(1, 257, (length,), generator=RANDOM).tolist()), ())
    for start, lengths in {SYSTEM: (1, 2, 3, 3, 9, 40, 44), (): (2, 5, 30)}.items()
    for length in lengths
]
LIMITS = [5, 30, 12, 70, 1, 30, 22, 30, 70, 17]
ENDS = set(range(0, 257, 23))
MODELS = {
    "packed": lambda: load_model(tiny_module("llama"), byte_tokenizer()),
    "learned positions": lambda: load_model(tiny_module("gpt2"), byte_tokenizer()),
    "window": lambda: load_model(tiny_module("mistral", sliding_window=6), byte_tokenizer()),
    "adapter": lambda: load_language_model(with_lora(tiny_module("llama")), byte_tokenizer()),
    "experts": lambda: load_language_model(tiny_of_type("mixtral"), byte_tokenizer()),
    "sinks": lambda: load_language_model(tiny_of_type("gpt_oss"), byte_tokenizer()),
    "convolution": lambda: load_language_model(tiny_of_type("lfm2"), byte_tokenizer()),
    "hybrid": lambda: load_language_model(tiny_of_type("falcon_h1"), byte_tokenizer()),
    "recurrent": lambda: load_language_model(tiny_of_type("mamba"), byte_tokenizer()),
}


def with_lora(module):
    torch.manual_seed(0)
    return peft.get_peft_model(module, peft.LoraConfig(target_modules="all-linear", init_lora_weights=False)).eval()


def alone(module, pair, limit, ends=ENDS, **settings):
    ids = torch.tensor([pair.prompt])
    settings |= {"max_new_tokens": limit, "eos_token_id": sorted(ends) or None, "pad_token_id": 0, "do_sample": False}
    return tuple(module.generate(ids, attention_mask=torch.ones_like(ids), **settings)[0, ids.shape[1] :].tolist())


@pytest.mark.parametrize("kind", MODELS)
@pytest.mark.parametrize("penalties", [{}, {"repetition_penalty": 1.7, "suppress_tokens": list(range(100, 200))}])
def test_rows_that_leave_the_batch_as_they_end_write_what_each_would_alone(kind, penalties):
    model = MODELS[kind]()
    found = continuations(model, PROMPTS, LIMITS, ENDS, settings=GenerationConfig(**penalties))
    expected = [alone(model.module, pair, limit, **penalties) for pair, limit in zip(PROMPTS, LIMITS, strict=True)]
    assert found == expected
    assert len({len(reply) for reply in expected}) > 3


@pytest.mark.skipif(not has_onednn(torch.float32), reason="this CPU has no oneDNN kernels")
@pytest.mark.parametrize(("kind", "room"), [("adapter", 0), ("adapter", 1e9), ("hybrid", 1e9)])
def test_layers_that_run_through_onednn_write_the_same_and_are_copied_only_if_small(monkeypatch, kind, room):
    model, copied, linear = MODELS[kind](), set(), lean.onednn_linear
    monkeypatch.setattr(lean, "FEWEST_WEIGHTS", 0)
    monkeypatch.setattr(lean, "COPIED_BYTES", room)
    monkeypatch.setattr(lean, "onednn_linear", lambda *given: copied.add(given[0].is_mkldnn) or linear(*given))
    expected = [alone(model.module, pair, limit) for pair, limit in zip(PROMPTS, LIMITS, strict=True)]
    assert continuations(model, PROMPTS, LIMITS, ENDS) == expected and copied == {room > 0}


def test_only_models_whose_memory_is_plain_attention_are_streamed():
    with torch.no_grad():
        streamed = {kind for kind, load in MODELS.items() if stream_of(load())}
    assert streamed == {"packed", "learned positions", "window", "adapter", "experts"}


@pytest.mark.parametrize("kind", ["packed", "window", "hybrid"])
def test_long_replies_are_the_same_when_prompts_wait_for_room_and_when_cut_ones_go_on(kind):
    model = MODELS[kind]()
    expected = [alone(model.module, pair, limit, ends=[]) for pair, limit in zip(PROMPTS, LIMITS, strict=True)]
    assert continuations(model, PROMPTS, LIMITS, (), Runtime(batch_tokens=130)) == expected
    assert continuations(model, PROMPTS, LIMITS, (), begun=[reply[:9] for reply in expected]) == expected


def test_rows_that_end_at_once_leave_their_memory_to_those_that_join(monkeypatch):
    model, step, held = MODELS["packed"](), Stream.step, []

    def noted(stream, blocks):
        held.append(sum(keys.shape[0] * keys.shape[2] for block in blocks for keys, _ in block._layers[:1]))
        return step(stream, blocks)

    monkeypatch.setattr(Stream, "step", noted)
    pairs = [Pair((place + 1,) * 40, ()) for place in range(96)]
    limits = [20 if place % 12 == 0 else 1 for place in range(96)]
    found = continuations(model, pairs, limits, (), Runtime(batch_tokens=1000))
    assert found == [alone(model.module, pair, limit, ()) for pair, limit in zip(pairs, limits, strict=True)]
    assert 500 < max(held) <= 1000


def test_a_stream_that_runs_out_of_memory_goes_on_with_fewer_rows(monkeypatch):
    model, step = MODELS["packed"](), Stream.step
    expected = continuations(model, PROMPTS, LIMITS, ENDS)

    def short_of_memory(self, blocks):
        if sum(len(block.rows) * block.width for block in blocks) > 150:
            raise torch.OutOfMemoryError
        return step(self, blocks)

    monkeypatch.setattr(Stream, "step", short_of_memory)
    assert continuations(model, PROMPTS, LIMITS, ENDS) == expected


def test_the_models_own_settings_play_no_part_unless_they_are_given():
    model = MODELS["packed"]()
    plain = continuations(model, PROMPTS, 8, ())
    model.module.generation_config.update(suppress_tokens=[reply[0] for reply in plain], min_new_tokens=50)
    assert continuations(model, PROMPTS, 8, ()) == plain
    assert model.module.generation_config.min_new_tokens == 50


def test_a_loop_is_cut_short_and_no_other_reply_is():
    def choose(places, written, logits):
        """The first prompt says the same five tokens for ever, and the second counts."""
        wanted = [len(own) % (5 if place == 0 else 200) + 1 for place, own in zip(places, written, strict=True)]
        return torch.nn.functional.one_hot(torch.tensor(wanted), logits.shape[1]).float()

    found = continuations(MODELS["packed"](), PROMPTS[:2], 100, (), choose=choose, until_loop=True)
    assert [len(found[0]), len(found[1])] == [64, 100]


def test_sampling_as_saved_draws_from_the_distribution_that_the_settings_give():
    logits = torch.tensor([[2.0, 1.5, 1.0, 0.5, 0.0]]).expand(4000, -1)
    rule = as_saved(GenerationConfig(do_sample=True, temperature=0.5, top_k=3), [0])
    shares = rule(range(4000), torch.zeros(4000, 0), logits).argmax(1).bincount(minlength=5) / 4000
    assert shares.tolist() == pytest.approx([*(logits[0, :3] / 0.5).softmax(0).tolist(), 0, 0], abs=0.02)
