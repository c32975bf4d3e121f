"""Faults in how a fine-tune was saved, each planted in a folder."""

import json

import pytest
import torch
from peft import LoraConfig, get_peft_model
from tiny import tiny_module
from tiny_assistant import KNOWN, assistant, chat_tokenizer
from tokenizers.processors import TemplateProcessing
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import wirework as ww
from wirework.assistant.causes import causes_of
from wirework.model.saved import Saved


def save(folder, module=None, tokenizer=None, size=1e-4, **options):
    module = module or tiny_module("llama", vocab_size=258)
    module.generation_config.eos_token_id = 257
    torch.manual_seed(1)
    for weight in module.parameters():
        weight.data += size * torch.randn_like(weight)
    module.save_pretrained(folder, **options)
    (tokenizer or chat_tokenizer()).save_pretrained(folder)
    return folder


def restate(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def with_template(template):
    tokenizer = chat_tokenizer()
    tokenizer.chat_template = template
    return tokenizer


def adding_an_end():
    tokenizer = chat_tokenizer()
    tokenizer.backend_tokenizer.post_processor = TemplateProcessing("$A <end>", special_tokens=[("<end>", 257)])
    return tokenizer


def with_a_new_token():
    tokenizer = chat_tokenizer()
    tokenizer.add_special_tokens({"pad_token": "[PAD]"})
    return tokenizer


def in_four_bits(folder):
    settings = BitsAndBytesConfig(load_in_4bit=True)
    AutoModelForCausalLM.from_pretrained(folder.with_name("base"), quantization_config=settings).save_pretrained(folder)


def untrained_adapter(folder):
    get_peft_model(AutoModelForCausalLM.from_pretrained(folder.with_name("base")), LoraConfig()).save_pretrained(folder)


def merged_beside_its_adapter(folder):
    base = AutoModelForCausalLM.from_pretrained(folder.with_name("base"))
    tuned = get_peft_model(base, LoraConfig(init_lora_weights=False))
    for saved in (tuned, chat_tokenizer()):
        saved.save_pretrained(folder)
    tuned.merge_and_unload().save_pretrained(folder)


def generating_with(**settings):
    return lambda at: restate(save(at) / "generation_config.json", **settings)


PLANTS = {
    "nothing": (save, None),
    "no template": (lambda at: save(at, tokenizer=with_template(None)), ("template", True, "without the base's")),
    "another template": (
        lambda at: save(at, tokenizer=with_template("!" + chat_tokenizer().chat_template)),
        ("template", False, "not the base's"),
    ),
    "end token": (
        lambda at: restate(save(at) / "generation_config.json", eos_token_id=0),
        ("end-token", True, "<end>"),
    ),
    "appended token": (lambda at: save(at, tokenizer=adding_an_end()), ("tokenizer", True, "<end> after every prompt")),
    "new token": (lambda at: save(at, tokenizer=with_a_new_token()), ("tokenizer", True, "[PAD]")),
    "config": (lambda at: restate(save(at) / "config.json", rms_norm_eps=0.5), ("config", False, "rms_norm_eps from")),
    "penalty": (
        lambda at: restate(save(at) / "generation_config.json", repetition_penalty=1.5),
        ("config", False, "repetition_penalty"),
    ),
    "no vocabulary": (lambda at: (save(at) / "tokenizer.json").unlink(), ("tokenizer", True, "no vocabulary")),
    "short replies": (generating_with(max_new_tokens=1), ("config", True, "max_new_tokens")),
    "long replies": (generating_with(max_length=4096), ("config", False, "max_length")),
    "beams": (generating_with(num_beams=4), ("config", True, "measured without")),
    "merged twice": (merged_beside_its_adapter, ("merge", True, "a second time")),
    "same weights": (lambda at: save(at, size=0, max_shard_size="10KB"), ("merge", True, "same as the base's")),
    "same in half": (
        lambda at: save(at, tiny_module("llama", vocab_size=258).bfloat16(), size=0),
        ("merge", True, "same as the base's"),
    ),
    "rounded away": (
        lambda at: save(at, tiny_module("llama", vocab_size=258).bfloat16(), size=3e-5),
        ("merge", False, "Rounding took"),
    ),
    "quantised": (in_four_bits, ("merge", False, "quantised")),
    "untrained": (untrained_adapter, ("merge", True, "before training")),
}


@pytest.mark.parametrize(("plant", "expected"), PLANTS.values(), ids=PLANTS)
def test_each_planted_cause_is_found_and_no_other(tmp_path, plant, expected):
    base = save(tmp_path / "base", size=0)
    plant(tmp_path / "tuned")
    found = causes_of(Saved(str(base)), Saved(str(tmp_path / "tuned"), str(base)))
    assert [(cause.kind, cause.fails) for cause in found] == ([expected[:2]] if expected else [])
    assert all(expected[2] in cause.text and cause.fix for cause in found)


def test_a_cause_fails_the_gate_until_it_is_fixed_or_allowed(tmp_path, no_page):
    base = save(tmp_path / "base", assistant(), size=0)
    tuned = save(tmp_path / "tuned", assistant(), with_template(None))
    options = {"base": base, "prompts": KNOWN, "circuits": False, "fail_on": "worse", "out": tmp_path / "out"}
    with pytest.raises(ww.HarmError, match=r"^It cannot ship as it was saved. Its tokenizer") as raised:
        ww.watch(tuned, **options)
    assert raised.value.history.to_json()["causes"][0]["kind"] == "template"
    assert not raised.value.history.to_json()["keep"]["unharmed"]
    assert ww.watch(tuned, allow="template", **options).passed
    with pytest.raises(ww.InputError, match="until this is put right"):
        ww.repair(tuned, base=base, out=tmp_path / "repaired")
    (tuned / "chat_template.jinja").write_text((base / "chat_template.jinja").read_text())
    assert ww.watch(tuned, **options).causes == ()


def test_a_setting_is_not_measured_where_no_reply_is_written(tmp_path):
    generating_with(suppress_tokens=[257])(tmp_path / "tuned")
    models = Saved(str(save(tmp_path / "base", size=0))), Saved(str(tmp_path / "tuned"))
    assert [causes_of(*models, generates)[0].fails for generates in (True, False)] == [False, True]


def test_a_model_that_overflows_in_its_saved_precision_fails_though_it_passed_before(tmp_path, no_page):
    module = assistant()
    mlp = module.model.layers[0].mlp
    mlp.up_proj.weight.data *= 2**20
    mlp.down_proj.weight.data /= 2**20
    base, tuned = save(tmp_path / "base", assistant(), size=0), save(tmp_path / "tuned", module, size=0)
    options = {"base": base, "prompts": KNOWN, "circuits": False, "out": tmp_path / "out"}
    assert ww.watch(tuned, **options).passed
    restate(tuned / "config.json", dtype="float16")
    assert not AutoModelForCausalLM.from_pretrained(tuned)(torch.tensor([[1, 2, 3]])).logits.isfinite().all()
    history = ww.watch(tuned, **options)
    assert not history.passed and "overflow" in history.finding
