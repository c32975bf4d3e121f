import pytest
import torch
from tiny import awkward_pairs, byte_tokenizer, tiny_module
from transformers import TrainerCallback

from wirework.engine.answer_loss import answer_losses, collate
from wirework.papers.config import Lora, Training
from wirework.papers.trainer import build_trainer, with_lora


class Dies(TrainerCallback):
    """Before the checkpoint of this step is marked complete."""

    def __init__(self, step):
        self.step = step

    def on_save(self, args, state, control, **_):
        if state.global_step == self.step:
            raise KeyboardInterrupt


def trained(folder, family="gpt2", callbacks=(), **settings):
    training = Training(**{"steps": 7, "batch_size": 3, "save_every": 1, "learning_rate": 0.01, **settings})
    module = with_lora(tiny_module(family), training.lora, 0)
    build_trainer(module, byte_tokenizer(), awkward_pairs(), training, folder, callbacks=callbacks).run()
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


def test_the_loss_is_the_librarys_own_on_the_answer_and_its_end():
    module, pairs = tiny_module("llama"), awkward_pairs()
    losses = answer_losses(module, collate(pairs, end=(0,))).split([len(pair.answers[0]) + 1 for pair in pairs])
    for pair, own in zip(pairs, losses, strict=True):
        answer = [*pair.answers[0], 0]
        labels = torch.tensor([[-100] * len(pair.prompt) + answer])
        torch.testing.assert_close(own.mean(), module(torch.tensor([[*pair.prompt, *answer]]), labels=labels).loss)


def test_accumulated_batches_train_as_one_large_batch(tmp_path):
    whole = trained(tmp_path / "a", "llama-3.2", steps=2, batch_size=8)
    parts = trained(tmp_path / "b", "llama-3.2", steps=2, batch_size=2, accumulation=4, gradient_checkpointing=True)
    torch.testing.assert_close(whole, parts, atol=1e-4, rtol=0)


@pytest.mark.parametrize(("family", "lora"), [("gpt2", None), ("gpt2", Lora(dropout=0.1)), ("gpt_neox", None)])
def test_a_run_stopped_in_the_middle_of_a_save_ends_where_an_unbroken_one_does(tmp_path, family, lora):
    unbroken = trained(tmp_path / "unbroken", family, lora=lora)
    for step in (1, 4, 6):  # before any checkpoint, after an epoch's last step, and within an epoch
        with pytest.raises(KeyboardInterrupt):
            trained(tmp_path / "broken", family, [Dies(step)], lora=lora)
    assert torch.equal(trained(tmp_path / "broken", family, lora=lora), unbroken)
    assert torch.equal(trained(tmp_path / "broken", family, lora=lora), unbroken), "a finished run trained on"
    assert [path.name for path in (tmp_path / "broken").iterdir()] == ["checkpoint-7"]


def test_norms_decay_only_when_asked(tmp_path):
    def gain(decay_norms):
        module, settings = tiny_module("llama"), {"learning_rate": 1e-6, "weight_decay": 5e5, "schedule": "constant"}
        training = Training(steps=1, decay_norms=decay_norms, **settings)
        build_trainer(module, byte_tokenizer(), awkward_pairs(), training, tmp_path / str(decay_norms)).run()
        return module.model.norm.weight

    torch.testing.assert_close(gain(True), gain(False) / 2)
