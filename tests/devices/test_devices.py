"""Every command on accelerators. They are simulated, unless WIREWORK_DEVICE names a real one."""

import os
import pickle
from contextlib import nullcontext
from functools import partial

import numpy as np
import pytest
import torch
from accelerate import dispatch_model
from model_types import tiny_of_type
from monitored import ROWS
from peft import LoraConfig, get_peft_model
from planted import planted_rows
from simulator import simulated
from tiny import byte_tokenizer, save_tiny, tiny_module
from tiny_assistant import KNOWN, TASK, adapted, assistant, encoded, fine_tuner
from torch.optim.optimizer import register_optimizer_step_pre_hook
from transformers import AutoModelForCausalLM, default_data_collator
from transformers.utils import is_kernels_available

import wirework as ww
from wirework.assistant.defence.strategy import Settings, Strategy
from wirework.discovery.settings import METHOD_NAMES
from wirework.model import pretrained
from wirework.model.load import load_language_model, load_module
from wirework.runtime.devices import TF32_SWITCH
from wirework.runtime.process_group import packed_on_host

REAL = os.environ.get("WIREWORK_DEVICE")
TWO_CARDS = {
    **dict.fromkeys(["model.embed_tokens", "model.rotary_emb", "model.layers.0"], "cuda:0"),
    **dict.fromkeys(["model.layers.1", "model.norm", "lm_head"], "cuda:1"),
}
PAIRED = planted_rows(6)
pytestmark = pytest.mark.usefixtures("no_page")


def on_devices():
    return nullcontext() if REAL else simulated()


@pytest.fixture(params=[REAL, "spread"] if REAL else ["cuda:1", "mps", "spread"])
def device(request, monkeypatch):
    if request.param == "spread":
        if REAL and torch.cuda.device_count() < 2:
            pytest.skip("there is no second card")
        load = pretrained.load_weights

        def spread(saved, config, device, dtype):  # a tiny model would all fit on the first card
            module = load(saved, config, "cpu", dtype)
            return dispatch_model(module, TWO_CARDS) if device == "spread" else module

        monkeypatch.setattr("wirework.model.load.load_weights", spread)
    return request.param


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return save_tiny(tmp_path_factory.mktemp("llama"), "llama")


def assert_as_on_the_cpu(job, device, tolerance=1e-3):
    with on_devices():
        found = job(device)
    np.testing.assert_allclose(found, job("cpu"), rtol=tolerance, atol=tolerance)


def test_the_simulator_enforces_a_devices_rules():
    with simulated():
        host, card = torch.ones(2), torch.ones(2, device="cuda:1")
        assert (card * host.sum())[torch.tensor([0])].device == torch.device("cuda:1")
        for breach in (lambda: card + host, lambda: card + card.to(0), card.numpy, lambda: host.to("mps").double()):
            with pytest.raises((RuntimeError, TypeError), match=r"one device|numpy|float64"):
                breach()


def test_weights_go_straight_to_the_device_and_the_model_is_never_moved_whole(folder, monkeypatch):
    monkeypatch.setattr(torch.nn.Module, "to", lambda *_, **__: pytest.fail("the model was first built on the host"))
    with on_devices():
        module = load_module(folder, REAL or "cuda:1", None)
        places = {tensor.device for tensor in (*module.parameters(), *module.buffers())}
        assert places == {torch.empty(0, device=REAL or "cuda:1").device}


def test_check_find_evaluate_and_explain(folder, device, monkeypatch):
    if not REAL:  # an accelerator's speed is measured on a product that would take a CPU half a minute
        monkeypatch.setattr("wirework.api.preview.operations_per_second", lambda *_: 1e9)

    def job(device):
        options = {"device": device, "progress": False}
        assert ww.check(folder, device=device).passed
        assert ww.preview(folder, PAIRED, device=device).cost["edges"] == 110
        circuit = ww.find(folder, PAIRED, method="eap-ig", steps=2, edges=30, **options)
        assert circuit.made.get("tf32") == (None if device == "cpu" else False)
        losses = [ww.patch(folder, PAIRED, circuit, ablation=how, **options) for how in ("mean", "zero")]
        evaluated = ww.evaluate(ww.load(["0.1"], model=folder), PAIRED[:2], model=folder, **options)
        explained = ww.explain(circuit, planted_rows(2, 1), nodes=2, **options).logit_parts.values()
        stability = ww.stability(folder, ROWS, **options).circuit.scores
        return [*circuit.scores, *explained, *stability, *torch.cat(losses).tolist(), evaluated.faithfulness]

    assert_as_on_the_cpu(job, device)


@pytest.mark.parametrize("method", [name for name in METHOD_NAMES if not name.startswith("eap")])
def test_each_method(folder, device, method):
    settings = {"acdc": {"threshold": 1.0}, "scrubbing": {"edges": 9}, "discogp": {"steps": 2, "mask_weights": True}}
    settings["top-token"] = {"edges": 30, "ablation": "interchange"}
    with on_devices():
        rows = ROWS[:8] if method == "scrubbing" else PAIRED[:2]
        circuit = ww.find(folder, rows, method=method, device=device, **settings.get(method, {"steps": 2}))
    assert circuit.made["device"] != "cpu" and np.isfinite(circuit.scores).all()


def test_vectors_and_skills(folder, device):
    def job(device):
        rows = [{"prompt": f"w{n}", "answer": "abc"[n % 3]} for n in range(14)]
        vector = ww.vector(folder, rows, shots=2, prompts=2, heads=2, device=device, progress=False)
        few = {"limit": 10, "held_out": 10, "share": 0.3, "keep_wrong": True, "progress": False}
        assert ww.skills(folder, "previous-token", method="eap", device=device, **few).skills
        return [*vector.values, *ww.find(folder, PAIRED[:2], graph="gated", device=device).scores]

    assert_as_on_the_cpu(job, device)


def test_a_traced_model(device, tmp_path):
    for saved in (tiny_of_type("granite"), byte_tokenizer()):
        saved.save_pretrained(tmp_path)
    assert_as_on_the_cpu(lambda device: ww.find(tmp_path, PAIRED[:2], device=device).scores, device)


@pytest.fixture(scope="module")
def tuned(folder, tmp_path_factory):
    """An adapter that says x to everything."""
    module = get_peft_model(
        AutoModelForCausalLM.from_pretrained(folder), LoraConfig(target_modules=["v_proj", "up_proj"])
    )
    texts = torch.randint(257, (16, 8), generator=torch.Generator().manual_seed(0))
    optimiser = torch.optim.Adam(module.parameters(), 0.05)
    for _ in range(10):
        module(texts, labels=torch.full_like(texts, byte_tokenizer().encode("x")[0])).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    module.save_pretrained(saved := tmp_path_factory.mktemp("tuned"))
    return saved


def test_watch_and_repair(tuned, device, tmp_path, monkeypatch):
    small = {
        "assistant.repair.distilling.STEPS": 1,
        "assistant.repair.distilling.MOST_ROUNDS": 2,
        "assistant.repair.exercises.WHOLE_REPLY": 8,
        "assistant.repair.exercises.ONLY_OWN_PROMPTS": 12,
        "assistant.repair.locate.POINTS": (2,),
    }
    small |= {
        "assistant.snapshot.SCORED_TOKENS": 4,
        "assistant.snapshot.ROOM_FOR_ANSWER": 4,
        "assistant.own_text.TOKENS": 4,
    }
    for name, size in small.items():
        monkeypatch.setattr(f"wirework.{name}", size)
    options = {"device": device, "progress": False}
    task = [{"prompt": f"{n}\n", "answer": "xxxx"} for n in range(40)]
    with on_devices():
        watched = ww.watch(tuned, probes=ROWS, prompts=KNOWN[:4], out=tmp_path / "watched", **options)
        mended = ww.repair(tuned, task=task, locate=True, out=tmp_path / "mended", **options)
    assert watched.reads_circuits and not any(milestone.missing for milestone in watched.milestones)
    assert len({trial.candidate for trial in mended.trials}) > 3


@pytest.mark.parametrize("device", [REAL] if REAL else ["cuda:1", "mps"])
def test_experiments_train_on_the_device_that_is_named(device, tmp_path):
    places = set()
    shape = {"layers": 2, "width": 16, "heads": 2, "mlp_width": 16}
    grokking = {f"model.{name}": size for name, size in shape.items()} | {"data.modulus": 11, "training.steps": 2}
    forgetting = {
        "model": shape,
        "tasks": [{"data": f"toy:{name}", "name": name, "rows": 16, "test_rows": 12} for name in ("first", "last")],
        "training": {"steps": 2, "batch_size": 8},
        "defence": {"threshold": 0.1, "heads": 1, "shots": 2, "prompts": 2, "fisher_rows": 2, "replay_steps": 1},
        "measure": {"every": 2, "probe_rows": 12},
        "max_tokens": 32,
    }

    def note(optimiser, *_):
        places.add(optimiser.param_groups[0]["params"][0].device)

    with on_devices(), register_optimizer_step_pre_hook(note):
        ww.grok("modular", out=tmp_path / "grok", changes=grokking, device=device, progress=False)
        strategies = ["sgr", "fixed-fv"] if device == "mps" else ["ewc", "fixed-circuit", "sgr"]
        ww.forget(forgetting, out=tmp_path / "forget", strategies=strategies, device=device, progress=False)
        assert places == {torch.empty(0, device=device).device}


def test_the_monitor_reads_circuits_in_a_plain_loop(folder, device, tmp_path):
    with on_devices():
        module = AutoModelForCausalLM.from_pretrained(folder)
        module = dispatch_model(module, TWO_CARDS) if device == "spread" else module.to(device)
        with ww.Monitor(ROWS, circuits=True, out=tmp_path, progress=False) as monitor:
            monitor.step(module, 0)
    assert monitor.history.milestones[0].probes["probe"].has_circuit


@pytest.mark.skipif(REAL != "cuda", reason="a Trainer's mixed precision needs a real card")
@pytest.mark.parametrize("precision", ["tf32", "bf16", "fp16"])
@pytest.mark.parametrize("weights", ["lora", "float32", "bfloat16"])
def test_a_trainer_on_the_card_is_defended_and_monitored(precision, weights, tmp_path):
    if (precision, weights) == ("fp16", "bfloat16"):
        pytest.skip("torch cannot scale gradients in bfloat16")

    def trained(is_defended):
        module = adapted() if weights == "lora" else assistant().to(getattr(torch, weights))
        trainer = fine_tuner(module, tmp_path, 120, use_cpu=False, learning_rate=0.003, **{precision: True})
        if is_defended:
            ww.Defence(protect=[{**row, "answer": f"it is a {row['answer']} ok"} for row in KNOWN[:8]]).attach(trainer)
        monitor = ww.Monitor(prompts=KNOWN, out=tmp_path / str(is_defended), progress=False).attach(trainer)
        trainer.train()
        assert len(monitor.history.milestones) > 1
        known = [encoded(row["prompt"], f"it is a {row['answer']} ok") for row in KNOWN[:8]]
        batches = map(default_data_collator, (known, [encoded(row["prompt"], row["answer"]) for row in TASK]))
        return [module(**{key: ids.to(REAL) for key, ids in batch.items()}).loss.item() for batch in batches]

    (broken, _), (kept, task) = trained(False), trained(True)
    assert kept < 0.1 * broken and task < 0.5


@pytest.mark.parametrize("fault", [torch.nan, torch.inf])
def test_a_defences_gradient_that_is_not_finite_is_left_out(fault):
    model, defence = load_language_model(tiny_module("llama").to(REAL or "cpu"), byte_tokenizer()), Strategy(Settings())
    weights = list(model.trainable().values())
    defence.backward(model, sum(weight.sum() for weight in weights) + fault * weights[3].flatten()[5])
    assert defence.notes and all(weight.grad is None for weight in weights)


def test_tensors_go_between_processes_on_the_host():
    with simulated() as simulator:
        packed = packed_on_host({"sums": [torch.ones(2, device="cuda:1")]})
    assert simulator.counts["waits"] == 1
    assert pickle.loads(packed)["sums"][0].tolist() == [1, 1]


def test_flash_attention_cudnns_and_tf32_are_off_while_measuring_and_back_afterwards(request):
    module, seen = tiny_module("llama"), set()
    module.config._attn_implementation_internal = "flash_attention_2"  # which cannot run here
    products = torch.backends.cuda.matmul
    switch, on, off = TF32_SWITCH
    request.addfinalizer(partial(setattr, products, switch, getattr(products, switch)))
    setattr(products, switch, on)
    cudnn = torch.backends.cuda.cudnn_sdp_enabled
    module.model.layers[0].register_forward_hook(lambda *_: seen.add((getattr(products, switch), cudnn())))
    with torch.autocast("cpu", torch.bfloat16):
        found = ww.find(module, PAIRED, tokenizer=byte_tokenizer())
        ww.Defence("ewc", ROWS, tokenizer=byte_tokenizer(), progress=False).remember(module, PAIRED, "more")
    np.testing.assert_allclose(
        found.scores, ww.find(tiny_module("llama"), PAIRED, tokenizer=byte_tokenizer()).scores, atol=1e-6
    )
    assert (seen, getattr(products, switch), cudnn()) == ({(off, False)}, on, True)
    assert module.config._attn_implementation == "flash_attention_2"


def test_a_kernel_from_the_hub_that_passes_no_gradient_is_off_while_measuring_and_back_afterwards():
    """On a card, `from_pretrained` puts such kernels in unasked."""
    if not is_kernels_available():
        pytest.skip("this transformers takes no kernels from the hub")
    import kernels

    class Silu(torch.nn.Module):
        has_backward, can_torch_compile = False, True

        def forward(self, input):
            return torch.nn.functional.silu(input).detach()

    class Repository:
        def load(self):
            return Silu

    module, rows = tiny_module("llama").eval(), {"data": PAIRED, "tokenizer": byte_tokenizer()}
    expected = ww.find(module, **rows).scores
    with kernels.use_kernel_mapping({"SiLU": {"cpu": Repository()}}):
        module.set_use_kernels(True)
        np.testing.assert_allclose(ww.find(module, **rows).scores, expected, atol=1e-6)
    assert not module.model.layers[0].mlp.act_fn(torch.ones(1, requires_grad=True)).requires_grad
