"""Run as a script, this file is one of two processes that train together."""

import copy
import os
import socket
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from monitored import weights
from tiny import tiny_module
from tiny_assistant import KNOWN, TASK, adapted, assistant, encoded, fine_tuner, over_four_bits
from torch.nn.utils.parametrize import register_parametrization

import wirework as ww
from wirework.assistant.defence import preconditioner
from wirework.assistant.defence.filters import Filter
from wirework.assistant.defence.preconditioner import Matrix, Preconditioner, Stack
from wirework.inputs.user_trainer import callbacks_of

SETTINGS = {"progress": False, "anchor_texts": 24}
TOKENS = torch.arange(1, 30)[None]


def unpadded(row):
    return row["input_ids"][: (row["labels"] >= 0).nonzero().max() + 1].tolist()


def masked(row):
    return row | {"attention_mask": torch.arange(len(row["labels"])) < len(unpadded(row))}


def attached(module, folder, steps=6, protect=None, **settings):
    trainer = fine_tuner(module, folder, steps, **settings)
    trainer.train_dataset = list(map(masked, trainer.train_dataset))
    defence = ww.Defence(protect=protect, **SETTINGS).attach(trainer)
    return trainer, defence


def matrices(trainer):
    (found,) = callbacks_of(trainer, Preconditioner)
    whole = {}
    for stack in found.stacks:
        count, width = stack.rows().shape
        rows = torch.stack([stack.times(unit.expand(count, -1)) for unit in torch.eye(width)], 1)
        whole |= {matrix.weight: own[0] for matrix, own in stack.parted(rows)}
    return whole


def inputs(module, layer, texts):
    """Row by row, with no padding. A shared token counts once, and the one before the reply nine times."""
    shared = next(at for at, column in enumerate(zip(*(text for text, _ in texts), strict=False)) if len({*column}) > 1)
    seen, found = [], []
    with layer.register_forward_pre_hook(lambda _, x: seen.append(x[0][0])), torch.no_grad():
        for number, (prompt, reply) in enumerate(texts):
            module(torch.tensor([[*prompt, *reply[:-1]]]))
            found += [*seen[-1][shared if number else 0 :], *[seen[-1][len(prompt) - 1]] * 8]
    return torch.stack(found).double().numpy() / len(found) ** 0.5


def moments(module, layer, defence):
    rows = [encoded(row["prompt"], row["answer"]) for row in TASK]
    replies = [row["labels"][row["labels"] >= 0].tolist() for row in rows]
    task = [(unpadded(row)[: -len(reply)], reply) for row, reply in zip(rows, replies, strict=True)]
    own = [(text.prompt, text.answers[0]) for text in defence._strategy.texts]
    return [one.T @ one for one in (inputs(module, layer, texts) for texts in (task, own))]


@pytest.mark.parametrize("directions", [128, 48])
def test_a_filter_is_the_formula_on_the_inputs_that_its_layer_gets(tmp_path, monkeypatch, directions):
    """With too few directions it is not exact, but still favours the task's inputs nearly as much."""
    monkeypatch.setattr(preconditioner, "MOST_DIRECTIONS", directions)
    module = adapted()
    trainer, defence = attached(module, tmp_path)
    layer = module.base_model.model.model.layers[1].mlp.down_proj
    task, own = moments(module, layer, defence)
    ridge = 0.05 * np.sort(task.diagonal())[63] * np.eye(128)
    wanted = 2 * np.linalg.solve(task + 4 * own + ridge, task + ridge)
    found = matrices(trainer)[layer.lora_A["default"].weight].double().numpy()

    def favour(matrix):
        return np.trace(matrix.T @ task @ matrix) / np.trace(matrix.T @ own @ matrix)

    assert favour(found) > 0.5 * favour(wanted) > 3 * favour(np.eye(128))
    assert np.allclose(found, wanted, atol=0.01) == (directions == 128)


def test_training_is_that_of_a_lora_whose_inputs_go_through_the_filters(tmp_path):
    module = adapted(rank_pattern={"k_proj": 3, "layers.1.mlp.up_proj": 5})
    twin = copy.deepcopy(module)
    trainer, defence = attached(module, tmp_path, max_grad_norm=0)
    defence._strategy.strength = 0
    trainer.train()

    found = matrices(trainer)
    filters = {
        name: found[weight] for name, weight in module.named_parameters() if weight.requires_grad and "_A" in name
    }
    for name, matrix in filters.items():
        twin.get_submodule(name.removesuffix(".weight")).register_forward_pre_hook(lambda _, x, p=matrix: x[0] @ p)
    fine_tuner(twin, tmp_path, 6, max_grad_norm=0).train()
    assert (module(TOKENS).logits - assistant()(TOKENS).logits).abs().max() > 0.1
    torch.testing.assert_close(module(TOKENS).logits, twin(TOKENS).logits, atol=0.01, rtol=0)


class Moved(torch.nn.Module):
    """A weight as its start, and a change that goes through a filter."""

    def __init__(self, start, matrix, is_transposed):
        super().__init__()
        self.start, self.matrix, self.is_transposed = start.detach().clone(), matrix, is_transposed

    def forward(self, weight):
        change = weight - self.start
        return self.start + (self.matrix @ change if self.is_transposed else change @ self.matrix.T)


@pytest.mark.parametrize("family", ["llama", "gpt2"])
def test_full_weights_train_as_if_their_changes_went_through_the_filters(tmp_path, family):
    module = tiny_module(family, vocab_size=258)
    twin, settings = copy.deepcopy(module), {"max_grad_norm": 0, "adam_epsilon": 1e-5}
    trainer, defence = attached(module, tmp_path, **settings)
    defence._strategy.strength = 0
    trainer.train()

    found = matrices(trainer)
    steered = {name: found[weight] for name, weight in module.named_parameters() if weight in found}
    assert len(steered) == {"llama": 14, "gpt2": 8}[family]
    for name, matrix in steered.items():
        layer = twin.get_submodule(name.removesuffix(".weight"))
        register_parametrization(layer, "weight", Moved(layer.weight, matrix, family == "gpt2"))
    fine_tuner(twin, tmp_path, 6, **settings).train()
    torch.testing.assert_close(module.eval()(TOKENS).logits, twin.eval()(TOKENS).logits, atol=0.01, rtol=0)


def test_a_filtered_step_too_small_for_bfloat16_is_taken_on_average():
    weight, unit = torch.ones(100, 100, dtype=torch.bfloat16), 2**-7
    weight[::2] *= -1
    quarter = Filter(torch.full((1, 1, 1), 0.25), torch.zeros(1, 100, 1), torch.zeros(1, 1, 1))
    steering, arguments = Preconditioner([Stack([Matrix(weight)], quarter)]), SimpleNamespace(bf16=False)
    for step in range(8):
        steering.on_pre_optimizer_step(arguments)
        weight += unit * weight.sign()
        steering.on_optimizer_step(arguments, SimpleNamespace(global_step=step))
    moved = (weight.float().abs() - 1) / unit
    assert (moved.mean(), moved.var()) == pytest.approx((2, 8 * 0.25 * 0.75), rel=0.05)


@pytest.mark.parametrize("kind", ["new", "trained", "dora", "four bits", "full", "full in bfloat16"])
def test_attaching_changes_no_output_and_a_run_resumes_exactly(tmp_path, kind):
    def trained(resume=None):
        settings = {"init_lora_weights": kind != "trained", "use_dora": kind == "dora"}
        module = over_four_bits(tmp_path / "base") if kind == "four bits" else adapted(**settings)
        if kind.startswith("full"):
            module = assistant().to(torch.float32 if kind == "full" else torch.bfloat16)
        before = module(TOKENS).logits
        trainer, _ = attached(module, tmp_path, save_strategy="steps", save_steps=3)
        assert len(matrices(trainer)) == 14 and torch.equal(before, module(TOKENS).logits)
        trainer.train(resume)
        return weights(module)

    assert torch.equal(trained(), trained(str(tmp_path / "checkpoint-3")))


def test_rows_to_protect_are_kept_out_too(tmp_path):
    def passed(protect):
        module = adapted()
        trainer, _ = attached(module, tmp_path, protect=protect)
        layer = module.base_model.model.model.layers[1].mlp.down_proj
        rows = [encoded(row["prompt"], row["answer"], end="") for row in others]
        seen = inputs(module, layer, [(unpadded(row)[:-2], unpadded(row)[-2:]) for row in rows])
        return np.linalg.norm(seen @ matrices(trainer)[layer.lora_A["default"].weight].numpy())

    others = [{"prompt": f"ZQ#{row['answer'].upper()}%", "answer": "XJ"} for row in KNOWN]
    assert passed(others) < 0.8 * passed(None)


def test_there_is_none_without_a_matrix_to_train_or_with_the_anchor_off(tmp_path):
    frozen = adapted()
    for name, weight in frozen.named_parameters():
        weight.requires_grad_("lora_B" in name)
    for module, strength in (frozen, 8), (adapted(), 0):
        trainer = fine_tuner(module, tmp_path)
        ww.Defence(anchor_lambda=strength, **SETTINGS).attach(trainer)
        assert callbacks_of(trainer, Preconditioner) == []


def logits_after_training(folder, batch, start):
    """Every step has all the rows, however they are shared out."""
    module = adapted(start)
    attached(module, folder, 3, per_device_train_batch_size=batch, learning_rate=0.002)[0].train()
    return module(TOKENS).logits.detach()


def test_two_processes_stay_in_step_and_train_as_one_does(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    shared = {**os.environ, **meeting, "OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parents[2])}
    torch.save(assistant().state_dict(), tmp_path / "start")
    members = [
        subprocess.Popen([sys.executable, __file__, tmp_path], env={**shared, "RANK": rank, "LOCAL_RANK": rank})
        for rank in "01"
    ]
    try:
        alone = logits_after_training(tmp_path, len(TASK), assistant())
        assert [one.wait(timeout=180) for one in members] == [0, 0]
    finally:
        for one in members:
            one.kill()
    first, second = (torch.load(tmp_path / rank) for rank in "01")
    assert torch.equal(first, second)
    assert (first - alone).norm() < 0.1 * (assistant()(TOKENS).logits - alone).norm()


if __name__ == "__main__":
    folder, start = Path(sys.argv[1]), tiny_module("llama", vocab_size=258, hidden_size=64, intermediate_size=128)
    start.load_state_dict(torch.load(folder / "start"))
    torch.save(logits_after_training(folder, len(TASK) // 2, start), folder / os.environ["RANK"])
