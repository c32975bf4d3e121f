"""A small monitored training run. Run as a script, it is killed as a checkpoint is saved, or shares the work."""

import os
import signal
import sys
from pathlib import Path

import torch
import transformers
from tiny import VOCABULARY, byte_tokenizer, tiny_module
from transformers import Trainer, TrainerCallback, TrainingArguments, default_data_collator

import wirework as ww
from wirework.papers.config import Lora
from wirework.papers.trainer import with_lora

ROWS = [{"prompt": f"{'ab'[n % 2]}{n} is", "answer": "xyz"[n % 3]} for n in range(16)]


def model_for(family="gpt2", lora=False):
    dropout = {} if family == "gpt2" else {"attention_dropout": 0.1}  # GPT-2 has its own
    return with_lora(tiny_module(family, **dropout), Lora(dropout=0.1) if lora else None, 0)


def unknown_module():
    """Return a tiny OPT, which no family describes."""
    sizes = {"hidden_size": 16, "word_embed_proj_dim": 16, "ffn_dim": 24, "num_hidden_layers": 2}
    config = transformers.OPTConfig(vocab_size=VOCABULARY, num_attention_heads=4, init_std=0.2, dropout=0.0, **sizes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return transformers.OPTForCausalLM(config).eval()


def unreadable_module():
    """Return a tiny Gemma 4, whose layers each take an embedding that does not come through the stream."""
    from model_types import tiny_of_type

    return tiny_of_type("gemma4_text", hidden_size_per_layer_input=4)


def trainer_for(module, folder, **settings):
    texts = torch.randint(1, 257, (24, 8), generator=torch.Generator().manual_seed(0))
    defaults = {"max_steps": 6, "learning_rate": 0.02, "per_device_train_batch_size": 2, "logging_steps": 2}
    quiet = {"save_strategy": "no", "report_to": "none", "disable_tqdm": True, "use_cpu": True}
    arguments = TrainingArguments(str(folder), **defaults | quiet | settings)
    rows = [{"input_ids": text, "labels": text} for text in texts]
    return Trainer(module, arguments, default_data_collator, rows, processing_class=byte_tokenizer())


def weights(module):
    return torch.cat([weight.detach().flatten() for weight in module.parameters()])


class Killed(TrainerCallback):
    """After step 5 was measured, when the newest checkpoint is step 3's."""

    def on_step_end(self, args, state, control, **_):
        if state.global_step == 5:
            os.kill(os.getpid(), signal.SIGKILL)


def killed(folder):
    trainer = trainer_for(model_for(), folder, save_strategy="steps", save_steps=3)
    ww.Monitor(ROWS, every=1).attach(trainer)
    trainer.add_callback(Killed())
    trainer.train()


def shared(folder):
    """Plain, then monitored with a metric that fails once, in the second process alone."""
    plain = trainer_for(model_for(), folder / "plain")
    plain.train()
    trainer = trainer_for(model_for(), folder / "monitored")

    def loss(logits, answer, wrong):
        if trainer.state.global_step == 2 and trainer.args.process_index == 1:
            raise ZeroDivisionError("in one process")
        return torch.nn.functional.cross_entropy(logits, answer)

    monitor = ww.Monitor(ROWS, every=2, metric=loss, share=1).attach(trainer)
    monitor._schedule.share = 1e9  # the processes must agree on the time, and skip nothing
    trainer.train()
    assert torch.equal(weights(plain.model), weights(trainer.model))
    trainer.save_model(folder / "final")


if __name__ == "__main__":
    {"killed": killed, "shared": shared}[sys.argv[1]](Path(sys.argv[2]))
