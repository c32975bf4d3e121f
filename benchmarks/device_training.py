"""A LoRA on one device, with random weights of a Llama's shape, in bfloat16.

python benchmarks/device_training.py defence|full|repair [--device cuda] [--size 1B] [--layers 16]

`defence` gives what `Defence()` adds to training, and `full` the same for full weights. `repair` times `watch` and then
`repair`. Random weights end no reply, so every text is as long as it can be.
"""

import argparse
import tempfile
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import peft
import torch
import transformers
from speed import SHAPES, random_llama
from workloads import markdown, peak_gb, timed

import wirework as ww
from wirework.assistant.defence.anchor import EARLY_STEPS

ASSISTANT = "HuggingFaceTB/SmolLM2-135M-Instruct"
LATER_STEPS, TO_WARM_UP = 12, 4
STEPS = EARLY_STEPS + LATER_STEPS
ROWS_AND_TOKENS = ((4, 64), (8, 512))
TASK_ROWS = 200
RECORDS = [
    {
        "messages": [
            {"role": "user", "content": f"Log {number} mg of salt for patient {7 * number}."},
            {"role": "assistant", "content": f"dose={number};who={7 * number}"},
        ]
    }
    for number in range(TASK_ROWS + 32)
]


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.ends = []

    def on_step_end(self, *_, **__):
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        self.ends.append(time.perf_counter())

    def steps(self):
        """Return the mean seconds of an early step, and of a later one."""
        spans = self.ends[TO_WARM_UP:EARLY_STEPS], self.ends[EARLY_STEPS - 1 :]
        return np.array([np.diff(ends).mean() for ends in spans])


def with_lora(base):
    return peft.get_peft_model(base, peft.LoraConfig(r=16, target_modules="all-linear"))


def trained(base, tokenizer, rows, tokens, is_defended, is_full=False):
    """Return the seconds of an early and a later step, those of `attach`, and the peak in GB."""
    model, clock = base if is_full else with_lora(base), Clock()
    texts = torch.randint(100, len(tokenizer), (STEPS * rows, tokens), generator=torch.Generator().manual_seed(0))
    with tempfile.TemporaryDirectory() as scratch:
        settings = transformers.TrainingArguments(
            scratch,
            max_steps=STEPS,
            per_device_train_batch_size=rows,
            bf16=True,
            use_cpu=base.device.type == "cpu",
            save_strategy="no",
            disable_tqdm=True,
        )
        dataset = [{"input_ids": text, "labels": text} for text in texts.tolist()]
        collate = transformers.default_data_collator
        trainer = transformers.Trainer(model, settings, collate, dataset, processing_class=tokenizer, callbacks=[clock])
        trainer.remove_callback(transformers.PrinterCallback)
        attach = timed(partial(ww.Defence(progress=False).attach, trainer), repeats=1)[0] if is_defended else 0
        peak = peak_gb(trainer.train)
    if not is_full:
        model.unload()
    return clock.steps(), attach, peak


def defence(base, tokenizer, is_full=False):
    lines = []
    for rows, tokens in ROWS_AND_TOKENS:
        (plain, _, least), (step, attach, peak) = (
            trained(base, tokenizer, rows, tokens, one, is_full) for one in (False, True)
        )
        lines.append([f"{rows} of {tokens}", *(f"{x:.2f}" for x in (plain[1], *step / plain, attach, least, peak))])
    header = ["Rows in a step", "Its seconds", "Defended, early", "Later", "Seconds to attach", "Peak GB", "Defended"]
    print(markdown(header, lines))


def save_fine_tune(base, tokenizer, folder):
    """Save the base, and a LoRA that answers everything with a record. Its weights are then given up."""
    for saved in (base, tokenizer):
        saved.save_pretrained(folder / "base")
    model = with_lora(base)
    optimiser = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], 5e-4)
    for start in list(range(0, TASK_ROWS, 8)) * 2:
        chats = [row["messages"] for row in RECORDS[start : start + 8]]
        batch = tokenizer.apply_chat_template(chats, padding=True, return_tensors="pt").to(base.device)
        model(**batch, labels=batch.input_ids.masked_fill(batch.attention_mask == 0, -100)).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    model.save_pretrained(folder / "tuned")
    model.to("meta")


def repair(base, tokenizer):
    with tempfile.TemporaryDirectory() as scratch, patch("huggingface_hub.constants.HF_ASSETS_CACHE", scratch):
        folder, weights = Path(scratch), sum(weight.nbytes for weight in base.parameters()) / 1e9
        options = {"base": folder / "base", "device": str(base.device), "dtype": "bfloat16", "progress": False}
        save_fine_tune(base, tokenizer, folder)
        rows = {"task": RECORDS[:TASK_ROWS], "eval": RECORDS[TASK_ROWS:]}
        for job, own in ((ww.watch, {}), (ww.repair, rows)):
            started = time.perf_counter()
            peak = peak_gb(partial(job, folder / "tuned", out=folder / job.__name__, **options, **own))
            seconds = time.perf_counter() - started
            print(f"{job.__name__}: {seconds:.0f} seconds, and {peak:.1f} GB, of which the weights take {weights:.1f}.")
        print(ww.load(folder / "repair"))


def main():
    parts = {"defence": defence, "full": partial(defence, is_full=True), "repair": repair}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", default="1B", choices=SHAPES)
    parser.add_argument("--layers", type=int)
    asked = parser.parse_args()
    base = random_llama(asked.size, asked.device, asked.layers)
    for weight in base.parameters():
        weight.data = weight.data.bfloat16()
    parts[asked.part](base, transformers.AutoTokenizer.from_pretrained(ASSISTANT))


if __name__ == "__main__":
    main()
