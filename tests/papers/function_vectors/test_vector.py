import json
from itertools import chain
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import byte_tokenizer, tiny_model, tiny_module

import wirework as ww
from wirework.cli.main import main
from wirework.data.load import load_task
from wirework.data.tokens import Encoder
from wirework.papers.function_vectors.measure import VectorRows
from wirework.papers.function_vectors.prompts import in_context
from wirework.store.arrays import read_arrays, write_arrays

ROWS = [{"prompt": f"w{n}\n", "answer": "abcdefg"[n % 7], "wrong": "vwxyz"[n % 5]} for n in range(40)]
STORED = Path(__file__).parents[2] / "stored" / "words-1.vector"
SMALL = {"shots": 3, "prompts": 4, "heads": 3, "progress": False}


def test_shuffled_prompts_differ_only_in_their_labels_and_show_no_held_out_row():
    tokenizer, rows = byte_tokenizer(), [{"prompt": f"w{n} is", "answer": f"a{n}"} for n in range(40)]
    split = VectorRows.of(load_task(rows), Encoder(tokenizer), 3, 20, 0)
    hidden = {tokenizer.decode(pair.prompt[1:]).split()[0] for pair in split.held_out}
    assert len(hidden) == 12
    for bare, shown in zip(split.held_out, chain(*split.held_out_in_context), strict=True):
        words = tokenizer.decode(shown.prompt[1:]).split()
        assert len(words) == 11 and hidden.isdisjoint(words[:-2]) and shown.prompt[-5:] == bare.prompt[-5:]
    for both in zip(split.candidates.solved, split.candidates.shuffled, strict=True):
        solved, shuffled = (tokenizer.decode(pair.prompt[1:]).split() for pair in both)
        assert solved[::3] == shuffled[::3] and hidden.isdisjoint(solved)
        assert [f"a{word[1:]}" for word in solved[:-2:3]] == solved[2::3]
        assert sorted(solved[2::3]) == sorted(shuffled[2::3]) and all(map(str.__ne__, solved[2::3], shuffled[2::3]))


def test_a_long_in_context_prompt_loses_its_first_shots_and_keeps_its_query():
    rows, tokenizer = load_task(ROWS).examples, byte_tokenizer()
    whole, cut = (in_context(Encoder(tokenizer, limit), rows, 5, 1, 0).solved[0].prompt for limit in (200, 12))
    assert cut == whole[:1] + whole[-11:]


def test_the_vector_and_its_heads_equal_those_from_plain_passes(float64):
    model = tiny_model("llama")
    found = ww.vector(model.module, ROWS, tokenizer=model.tokenizer, **SMALL)
    prompts = VectorRows.of(load_task(ROWS), Encoder(model.tokenizer), 3, 4, 0).prompts
    outs = [layer.self_attn.o_proj for layer in model.module.model.layers]

    @torch.no_grad()
    def chance(pairs, out, hook):
        with out.register_forward_pre_hook(lambda _, args: hook(args[0][0, -1].view(4, 4)) and None):
            each = [model.module(torch.tensor([x.prompt])).logits[0, -1].softmax(-1)[x.answers[0]] for x in pairs]
        return sum(each) / len(each)

    gains, written = {}, {}
    for layer, out in enumerate(outs):
        chance(prompts.solved, out, (seen := []).append)
        before = chance(prompts.shuffled, out, lambda _: None)
        for head, mean in enumerate(torch.stack(seen).mean(0)):
            after = chance(prompts.shuffled, out, lambda heads, h=head, m=mean: heads.__setitem__(h, m))
            gains[f"a{layer}.h{head}"] = after - before
            written[f"a{layer}.h{head}"] = out.weight.detach()[:, 4 * head : 4 * head + 4] @ mean
    np.testing.assert_allclose(found.gains.ravel(), list(gains.values()), atol=1e-9)
    assert found.heads == sorted(gains, key=gains.get, reverse=True)[:3]
    np.testing.assert_allclose(found.values, sum(written[head] for head in found.heads), atol=1e-6)


def test_injecting_a_stored_vector_gives_the_accuracy_that_was_reported(tmp_path):
    module, tokenizer = tiny_module("llama"), byte_tokenizer()
    ww.vector(module, ROWS, tokenizer=tokenizer, out=tmp_path / "v", **{**SMALL, "heads": 8})
    stored, pairs = ww.load(tmp_path / "v"), VectorRows.of(load_task(ROWS), Encoder(tokenizer), 3, 4, 0).held_out

    def accuracy():
        logits = [module(torch.tensor([pair.prompt])).logits[0, -1] for pair in pairs]
        return np.mean([x[pair.answers[0]] > x[pair.wrong[0]] for x, pair in zip(logits, pairs, strict=True)])

    for layer, expected in enumerate(stored.by_layer):
        with stored.inject(module, layer):
            assert accuracy() == pytest.approx(expected)
    assert accuracy() == pytest.approx(stored.accuracy["without"])
    assert {*stored.by_layer} != {stored.accuracy["without"]}
    with pytest.raises(ww.InputError, match="does not fit"):
        stored.inject(tiny_module("llama", hidden_size=32))


def test_the_command_stores_a_vector_whose_page_opens_with_its_finding(tiny_folder, tmp_path, capsys):
    (data := tmp_path / "<b>rows.json").write_text(json.dumps(ROWS))
    with pytest.raises(SystemExit) as ended:
        main(["vector", str(tiny_folder), str(data), "--out", str(tmp_path / "v"), "--heads", "2", "--json"])
    printed, stored = json.loads(capsys.readouterr().out), ww.load(tmp_path / "v")
    assert ended.value.code == 0 and printed["accuracy"] == stored.accuracy and len(printed["heads"]) == 2
    page = ww.report(tmp_path / "v", out=tmp_path / "page.html").read_text()
    assert stored.finding in page and "<b>rows" not in page


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"heads": 9}, "model's 8"),
        ({"layer": 2}, "between 0 and 1"),
        ({"shots": 1}, "2 shots"),
        ({"shots": 28}, "29"),
        ({"max_tokens": 6}, "cut away"),
    ],
)
def test_impossible_settings_are_refused(changes, cause):
    with pytest.raises(ww.InputError, match=cause):
        ww.vector(tiny_module(), ROWS, tokenizer=byte_tokenizer(), **{**SMALL, **changes})


def test_the_first_format_still_opens_and_a_damaged_file_is_refused(tmp_path):
    assert ww.load(STORED).values.shape == (16,) and "random vector" in repr(ww.load(STORED))
    assert ww.load(STORED).on_solved is None
    header, arrays = read_arrays(STORED, "vector", 1)
    for damage in ({"layer": 7}, {"accuracy": {}}, {"by_layer": None}, {"on_solved": {}}):
        write_arrays(tmp_path / "v", "vector", 1, header | damage, arrays)
        with pytest.raises(ww.InputError, match="damaged"):
            ww.load(tmp_path / "v")


def test_gpt2s_vector_for_the_past_tense_beats_both_controls(gpt2, shared):
    data = shared / "data" / "function_vectors" / "present-past.json"
    found = ww.vector(gpt2.module, data, tokenizer=gpt2.tokenizer, prompts=4, limit=100, progress=False)
    assert found.able
    assert found.accuracy["vector"] > 0.2 > max(found.accuracy["without"], found.accuracy["random"])
