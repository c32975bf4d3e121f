"""How experiments train: a `transformers.Trainer` with loss on answers only, which resumes exactly."""

import json
import shutil
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from torch import Tensor, nn
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.utils import logging

from wirework.data.tokens import Pair, Tokens
from wirework.engine.answer_loss import IGNORED, answer_losses, collate
from wirework.errors import InputError
from wirework.model.adapters import import_peft
from wirework.model.foreign import TrainerSaving, train_on
from wirework.model.hooks import Hooks
from wirework.model.load import unwrap
from wirework.papers.config import Lora, Training
from wirework.runtime.progress import Progress, silent
from wirework.store.atomic import write_json

MARK = "complete.json"


class AnswerTrainer(TrainerSaving, Trainer):
    """A Trainer whose loss is on the answers alone. Call `run`, not `train`."""

    decay_norms = False

    def get_decay_parameter_names(self, model: nn.Module) -> list[str]:
        return list(dict(model.named_parameters())) if self.decay_norms else super().get_decay_parameter_names(model)

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        """Return this batch's share of the mean over a step's answer tokens. Trainer does not scale it again."""
        return answer_losses(model, inputs).sum() / num_items_in_batch

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: torch.device) -> tuple[list[Any], Any]:
        batches, _ = super().get_batch_samples(epoch_iterator, num_batches, device)
        tokens = torch.tensor(float(sum((batch["labels"] != IGNORED).sum() for batch in batches)), device=device)
        return batches, self.accelerator.reduce(tokens, "mean")  # processes' gradients are averaged too

    def around_checkpoint(self) -> AbstractContextManager[None]:
        return saving_to(Path(self.args.output_dir or ""))

    def around_weights(self) -> Hooks:
        # Some families are saved under their older weight names, which Trainer then silently skips on resuming.
        module: Any = self.model
        hooks = Hooks()
        hooks.attribute(module, "save_pretrained", partial(module.save_pretrained, save_original_format=False))
        if logging.is_progress_bar_enabled():  # a bar for every checkpoint would break up ours
            hooks.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        return hooks

    def run(self) -> None:
        """Train to the end, from the newest complete checkpoint. If that is the end, only load its weights."""
        newest = newest_checkpoint(Path(self.args.output_dir or ""))
        self.accelerator.wait_for_everyone()
        if newest and self._has_ended(newest):
            self.load_weights(newest)
        else:
            self.train(resume_from_checkpoint=str(newest) if newest else None)

    def count_steps(self) -> int:
        """Return the steps of the whole run. A run that only loaded its weights has no state that says so."""
        return self.set_initial_training_values(self.args, self.get_train_dataloader())[-1]

    def _has_ended(self, checkpoint: Path) -> bool:
        """Return whether training ends at this checkpoint. A run that has finished goes on if given more steps."""
        step, wanted = _step(checkpoint), self.args.max_steps
        if 0 < wanted < step:
            raise InputError(f"{checkpoint} is already past the {wanted:,} steps asked for. Give another folder.")
        mark = json.loads((checkpoint / MARK).read_bytes())
        return step == wanted or (mark["finished"] and mark.get("steps", wanted) == wanted)


@contextmanager
def saving_to(folder: Path) -> Iterator[None]:
    """Give one message for a save that fails. Python, torch and safetensors each report a full disk their own way."""
    try:
        yield
    except (OSError, RuntimeError, SafetensorError) as error:
        cause = str(getattr(error, "strerror", None) or error).partition("\n")[0].rstrip(".")
        raise InputError(
            f"Cannot save to {folder}: {cause}. If the disk is full, make room and run the same command to resume."
        ) from error


def newest_checkpoint(folder: Path) -> Path | None:
    """Return the newest checkpoint that is marked complete. Trainer would resume from a half-written one."""
    marked = (mark.parent for mark in folder.glob(f"checkpoint-*/{MARK}"))
    return max(marked, key=_step, default=None)


def _step(checkpoint: Path) -> int:
    return int(checkpoint.name.removeprefix("checkpoint-"))


def with_lora(module: Any, lora: Lora | None, seed: int) -> Any:
    """Return the module to train: itself, or peft's wrapper, which puts adapters into it in place."""
    if lora is None:
        return module
    peft = import_peft()
    config = peft.LoraConfig(
        task_type="CAUSAL_LM",
        r=lora.rank,
        lora_alpha=lora.alpha,
        lora_dropout=lora.dropout,
        target_modules=lora.modules or "all-linear",
        fan_in_fan_out=module.config.model_type == "gpt2",
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        try:
            return peft.get_peft_model(module, config)
        except ValueError as error:
            raise InputError(f"training.lora: {error}") from error


def build_trainer(
    module: nn.Module,
    tokenizer: Any,
    pairs: Sequence[Pair],
    training: Training,
    folder: Path,
    *,
    seed: int = 0,
    end: Tokens = (),
    callbacks: Sequence[TrainerCallback] = (),
    progress: Progress = silent,
    label: str = "Training",
) -> AnswerTrainer:
    """Return a Trainer of a module that has been through `with_lora`. It teaches `end` after each answer.

    Checkpoints go in `folder`. A callback's `on_save` runs before one is marked complete, so it may add its own state.
    """
    device = next(module.parameters()).device
    arguments = TrainingArguments(
        output_dir=str(folder),
        max_steps=training.steps or -1,
        num_train_epochs=training.epochs,
        per_device_train_batch_size=training.batch_size,
        gradient_accumulation_steps=training.accumulation,
        learning_rate=training.learning_rate,
        lr_scheduler_type="constant_with_warmup" if training.schedule == "constant" else training.schedule,
        warmup_steps=training.warmup_steps,
        weight_decay=training.weight_decay,
        adam_beta2=training.beta2,
        max_grad_norm=training.max_grad_norm,
        bf16=training.bf16,
        save_steps=training.save_every,
        logging_steps=50,
        report_to=training.report_to or "none",
        seed=seed,
        use_cpu=device.type == "cpu",
        dataloader_drop_last=training.whole_batches and len(pairs) >= training.batch_size,
        dataloader_pin_memory=False,
        ddp_find_unused_parameters=False,
        remove_unused_columns=False,
        disable_tqdm=True,
    )
    train_on(arguments, device)
    if training.gradient_checkpointing:
        inner = unwrap(module)
        enable = getattr(inner, "activation_checkpointing_enable", None) or inner.gradient_checkpointing_enable
        enable()
    trainer = AnswerTrainer(
        model=module,
        args=arguments,
        data_collator=lambda rows: collate(rows, end),
        train_dataset=list(pairs),
        processing_class=tokenizer,
        callbacks=list(callbacks),
    )
    if arguments.world_size == 1:  # the model is where it should be, and the Trainer moves each batch there
        trainer.accelerator.device_placement = False
    trainer.model_accepts_loss_kwargs = True  # tells Trainer that the loss is already a share of the step's
    trainer.decay_norms = training.decay_norms
    trainer.remove_callback(PrinterCallback)
    trainer.add_callback(_Bookkeeper(trainer, training.keep_checkpoints, progress, label))
    return trainer


class _Bookkeeper(TrainerCallback):
    """Shows progress, marks each checkpoint complete, and deletes the older ones unless they are to be kept."""

    def __init__(self, trainer: Trainer, keep: bool, progress: Progress, label: str) -> None:
        self.accelerator = trainer.accelerator
        self.keep = keep
        self.progress = progress
        self.label = label

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.progress(self.label, state.global_step, state.max_steps)

    def on_save(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        self.accelerator.wait_for_everyone()  # each process saves its own random state
        if not args.should_save:
            return
        newest = Path(args.output_dir) / f"checkpoint-{state.global_step}"
        write_json(newest / MARK, {"format": 1, "finished": control.should_training_stop, "steps": args.max_steps})
        if self.keep:
            return
        for older in set(newest.parent.glob("checkpoint-*")) - {newest}:
            (older / MARK).unlink(missing_ok=True)
            shutil.rmtree(older)
