"""Lost, or only overridden? Each case is planted in GPT-2, whose circuit for `ioi` is known."""

import copy

import pytest
from monitored import ROWS, model_for
from tiny import byte_tokenizer

import wirework as ww

pytestmark = pytest.mark.usefixtures("no_page")


def overridden(module, tokenizer):
    """Whatever it has worked out, the model now says one word."""
    word = module.lm_head.weight[tokenizer(" positive")["input_ids"][0]] - module.lm_head.weight.mean(0)
    module.transformer.ln_f.bias.data += 25 * word.detach() / word.square().sum().item()


def lost(module, tokenizer):
    """The layers that hold the name movers and their backups write nothing."""
    for block in module.transformer.h[7:]:
        block.attn.c_proj.weight.data.zero_()


@pytest.mark.parametrize("plant", [overridden, lost])
def test_a_planted_case_gets_its_verdict(gpt2, tmp_path, plant):
    module = copy.deepcopy(gpt2.module)
    with ww.Monitor("ioi", every=1, limit=24, out=tmp_path, tokenizer=gpt2.tokenizer) as monitor:
        monitor.step(module, 0)
        plant(module, gpt2.tokenizer)
        events = monitor.step(module, 1)
    assert "forgetting" in [event.kind for event in events]
    assert [(one["skill"], one["verdict"]) for one in ww.load(tmp_path).to_json()["diagnoses"]] == [
        ("ioi", plant.__name__)
    ]
    assert f"{plant.__name__.capitalize()}: ioi, where" in monitor.history.finding


def test_rows_without_wrong_answers_are_set_against_one_anothers(tmp_path):
    module, tokenizer = model_for("llama"), byte_tokenizer()
    rows = [{**row, "answer": "xy"[number % 2]} for number, row in enumerate(ROWS)]
    with ww.Monitor(rows, out=tmp_path, circuits=False, tokenizer=tokenizer) as monitor:
        monitor.step(module, 0)
    preferred = 0
    for row in rows:
        logits = module(tokenizer(f"<s>{row['prompt']} ", return_tensors="pt")["input_ids"]).logits[0, -1]
        preferred += "xy"[logits[tokenizer("xy")["input_ids"]].argmax()] == row["answer"]
    assert monitor.history.milestones[0].probes["probe"].preference == preferred / len(rows)
    assert monitor.history.probes["probe"]["chance"] == 0.5
