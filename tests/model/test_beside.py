"""An adapter is loaded with whatever was saved beside it."""

import json
import shutil

import pytest
import torch
import transformers
from model.tuned import ROWS, base_in, measured_loss, restate, true_loss, with_lora
from safetensors.torch import save_file
from tiny import byte_tokenizer, save_tiny, tiny_module
from transformers import AutoModelForCausalLM, BitsAndBytesConfig

import wirework as ww
from wirework.model.checkpoints import list_checkpoints
from wirework.model.load import load_language_model, load_module, load_tokenizer
from wirework.store.earlier import same_weights

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:peft")
FOUR_BITS = {"load_in_4bit": True, "bnb_4bit_quant_type": "nf4", "bnb_4bit_use_double_quant": True}


@pytest.fixture
def adapter(tmp_path):
    with_lora(base_in(tmp_path / "base")).save_pretrained(tmp_path / "adapter")
    return tmp_path / "adapter"


def test_a_config_beside_an_adapter_is_the_one_that_it_runs_with(adapter):
    changed = tiny_module("llama", rope_parameters={"rope_type": "default", "rope_theta": 3.0})
    expected = true_loss(with_lora(changed))
    assert abs(measured_loss(adapter) - expected) > 0.01
    changed.config.save_pretrained(adapter)
    assert measured_loss(adapter) == pytest.approx(expected, abs=1e-4)
    tiny_module("gpt2").config.save_pretrained(adapter)
    with pytest.raises(ww.InputError, match="'gpt2' family, and its base"):
        measured_loss(adapter)


def test_generation_settings_beside_an_adapter_are_used_and_damaged_ones_are_refused(adapter):
    assert load_language_model(adapter).module.generation_config.eos_token_id == 0
    transformers.GenerationConfig(eos_token_id=[0, 7]).save_pretrained(adapter)
    assert load_language_model(adapter).module.generation_config.eos_token_id == [0, 7]
    for folder in (adapter, adapter.with_name("base")):
        (folder / "generation_config.json").write_text('{"eos_token_id": [0,')
        with pytest.raises(ww.InputError, match=r"generation_config\.json is cut off"):
            load_language_model(folder)


def test_tokenizer_settings_without_a_vocabulary_go_over_the_bases(adapter):
    (adapter.with_name("base") / "chat_template.jinja").write_text("of the base")
    (adapter / "tokenizer_config.json").write_text(json.dumps({"eos_token": "!"}))
    tokenizer = load_tokenizer(adapter)
    assert (tokenizer.bos_token, tokenizer.eos_token, tokenizer.chat_template) == ("<s>", "!", "of the base")
    assert tokenizer.encode("the cat") == byte_tokenizer().encode("the cat")
    restate(adapter / "tokenizer_config.json", chat_template="in the config")
    assert load_tokenizer(adapter).chat_template == "in the config"
    (adapter / "chat_template.jinja").write_text("in a file")
    assert load_tokenizer(adapter).chat_template == "in a file"


def in_arguments(folder, module):
    arguments = transformers.TrainingArguments(folder, use_cpu=True)
    arguments.model_init_kwargs = {"quantization_config": module.config.quantization_config, "dtype": torch.float32}
    torch.save(arguments, folder / "training_args.bin")


def in_config(folder, module):
    module.config.save_pretrained(folder)


def in_card(folder, module):
    listing = "".join(f"- {name}: {value}\n" for name, value in module.config.quantization_config.to_dict().items())
    heading = "The following `bitsandbytes` quantization config was used during training:"
    (folder / "README.md").write_text(f"## Training procedure\n\n{heading}\n{listing}\n### Framework versions\n")


@pytest.mark.parametrize("show", [in_arguments, in_config, in_card])
def test_an_adapter_that_shows_a_four_bit_base_is_measured_on_one_and_so_is_the_start_of_its_run(tmp_path, show):
    base = save_tiny(tmp_path / "base", "llama", hidden_size=64, intermediate_size=64)
    module = AutoModelForCausalLM.from_pretrained(base, quantization_config=BitsAndBytesConfig(**FOUR_BITS))
    start = true_loss(module.train())  # in eval mode, some CPUs would repack the weights and round the products
    tuned = with_lora(module).train()
    tuned.save_pretrained(adapter := tmp_path / "checkpoint-5")
    on_full_weights = measured_loss(adapter)
    assert abs(on_full_weights - true_loss(tuned)) > 0.01
    (found,), _ = list_checkpoints([str(adapter)])
    stamps = [found.stamp(), found.origin(str(base)).stamp()]

    show(adapter, module)
    with pytest.warns(ww.WireworkWarning, match="as bitsandbytes quantises it"):
        assert measured_loss(adapter) == pytest.approx(true_loss(tuned), abs=1e-3)
    assert measured_loss(found.origin(str(base)).on(None)) == pytest.approx(start, abs=1e-3)
    assert not any(map(same_weights, stamps, [found.stamp(), found.origin(str(base)).stamp()]))
    assert true_loss(load_module(adapter, "cpu", None, merged=True)) == pytest.approx(on_full_weights, abs=1e-3)


def test_an_adapter_from_another_quantisation_goes_on_full_weights_only_if_they_are_given(adapter):
    expected = measured_loss(adapter)
    shutil.copy(adapter.with_name("base") / "config.json", adapter)
    restate(adapter / "config.json", quantization_config={"quant_method": "hqq", "nbits": 4})
    with pytest.raises(ww.InputError, match=r"not by bitsandbytes.*`base`"):
        measured_loss(adapter)
    with pytest.warns(ww.WireworkWarning, match="measured on the full ones"):
        assert measured_loss(adapter, base=adapter.with_name("base")) == pytest.approx(expected)


def test_no_code_in_the_training_arguments_is_run_and_damaged_ones_are_refused(adapter):
    class MakesFolder:
        def __reduce__(self):
            return shutil.copytree, (str(adapter), str(adapter.with_name("made")))

    torch.save({"hook": MakesFolder()}, file := adapter / "training_args.bin")
    measured_loss(adapter)
    assert not adapter.with_name("made").exists()
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(ww.InputError, match=r"training_args\.bin is cut off"):
        measured_loss(adapter)


def test_an_mlx_adapter_is_the_model_that_it_stands_for_or_says_how_to_fuse_it(tmp_path):
    module, weights, generator = base_in(tmp_path / "base"), {}, torch.Generator().manual_seed(0)
    for name in ("model.layers.1.self_attn.v_proj", "model.layers.1.mlp.down_proj"):
        weight = module.get_submodule(name).weight.data
        a, b = (0.1 * torch.randn(shape, generator=generator) for shape in [(weight.shape[1], 3), (3, len(weight))])
        weights |= {f"{name}.lora_a": a, f"{name}.lora_b": b}
        weight += 20 * (a @ b).T
    (folder := tmp_path / "adapters").mkdir()
    save_file(weights, folder / "adapters.safetensors")
    stated = {"model": str(tmp_path / "base"), "fine_tune_type": "lora", "lora_parameters": {"rank": 3, "scale": 20.0}}
    (folder / "adapter_config.json").write_text(json.dumps(stated))
    assert measured_loss(folder) == pytest.approx(true_loss(module), abs=1e-4)
    assert list_checkpoints([str(folder)])[1] == []

    save_file(weights | {f"{name}.m": torch.ones(16)}, folder / "adapters.safetensors")  # as DoRA has
    with pytest.raises(ww.InputError, match=r"mlx_lm\.fuse"):
        measured_loss(folder)
    restate(tmp_path / "base/config.json", quantization={"group_size": 64, "bits": 4})
    with pytest.raises(ww.InputError, match="quantised by mlx"):
        ww.preview(folder, ROWS)
