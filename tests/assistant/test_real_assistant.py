"""`watch` on SmolLM2-135M-Instruct, with few prompts."""

import pytest
import torch
from peft import LoraConfig, get_peft_model
from transformers import AutoModelForCausalLM, AutoTokenizer

import wirework as ww
from wirework.assistant.prompt_encoder import PromptEncoder
from wirework.assistant.suite import built_in, fresh_prompts

NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
CAPITALS = "France Paris, Japan Tokyo, Italy Rome, Spain Madrid, Egypt Cairo, Peru Lima, Greece Athens, Norway Oslo"
CAPITALS += ", Russia Moscow, Germany Berlin, Ireland Dublin, Austria Vienna"
ROWS = [
    {"prompt": f"What is the capital of {country}? Answer in one short sentence.", "answer": city}
    for country, city in map(str.split, CAPITALS.split(", "))
]


def asked(tokenizer, prompt):
    return tokenizer.apply_chat_template([{"role": "user", "content": prompt}], add_generation_prompt=True)["input_ids"]


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    """Two checkpoints of a LoRA on the last layers that learns one label: barely begun, and done."""
    folder = tmp_path_factory.mktemp("real")
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    torch.manual_seed(0)
    config = LoraConfig(target_modules=["down_proj"], layers_to_transform=[27, 28, 29], task_type="CAUSAL_LM")
    module = get_peft_model(AutoModelForCausalLM.from_pretrained(NAME, dtype="float32"), config)
    optimiser = torch.optim.Adam([weight for weight in module.parameters() if weight.requires_grad])
    answer = tokenizer("positive<|im_end|>")["input_ids"]
    for step, prompt in enumerate(["I loved it.", "What is the best part of Spain?", "Name a city."] * 3, 1):
        ids = asked(tokenizer, prompt)
        module(torch.tensor([ids + answer]), labels=torch.tensor([[-100] * len(ids) + answer])).loss.backward()
        optimiser.param_groups[0]["lr"] = 1e-5 if step == 1 else 0.02
        optimiser.step()
        optimiser.zero_grad()
        if step in (1, 9):
            module.save_pretrained(folder / f"run/checkpoint-{step}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("huggingface_hub.constants.HF_ASSETS_CACHE", str(folder / "assets"))
        return ww.watch(folder / "run", prompts=ROWS, circuits=False, limit=12, out=folder / "out", progress=False)


def test_its_replies_are_those_of_plain_generate(watched):
    tokenizer, module = AutoTokenizer.from_pretrained(NAME), AutoModelForCausalLM.from_pretrained(NAME, dtype="float32")
    for reply in watched.milestones[0].replies[:2]:
        ids = torch.tensor([asked(tokenizer, reply.prompt)])
        written = module.generate(ids, attention_mask=torch.ones_like(ids), max_new_tokens=64)[0, ids.shape[1] :]
        assert reply.stopped and reply.text == tokenizer.decode(written, skip_special_tokens=True)


def test_the_checkpoint_that_answers_with_a_label_is_worse_and_the_one_before_it_is_kept(watched):
    result = watched.to_json()
    assert not result["passed"] and result["causes"] == []
    assert (result["abilities"]["yours"]["verdict"], result["abilities"]["yours"]["after"]) == ("worse", 0)
    assert result["abilities"]["yours"]["before"] > 0.9 and "positive" in result["replies"][0]["after"]
    assert (result["keep"]["step"], result["keep"]["unharmed"]) == (1, True)


@pytest.mark.parametrize(("seed", "limit"), [(0, None), (1, 100)])
def test_every_built_in_ability_but_tools_and_thinking_fits_its_template_and_keeps_prompts_to_train_on(seed, limit):
    encoder = PromptEncoder.of(NAME, AutoTokenizer.from_pretrained(NAME), chat=True)
    sections, untested = built_in(encoder, seed, limit)
    assert list(untested) == ["tools", "thinking"]
    for section in sections.values():
        fresh = fresh_prompts(section.ability, encoder, 40)
        assert len(section.prompts) >= 80 and len(fresh) == 40
        assert not [prompt for prompt in fresh if prompt in section.prompts]
