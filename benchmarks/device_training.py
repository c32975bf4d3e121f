"""What `Defence()` adds to a LoRA's training on one device, with random weights of a Llama's shape, in bfloat16.

python benchmarks/device_training.py [--device cuda] [--size 1B] [--layers 16]

Random weights end no reply, so the defence's texts are as long as they can be.
"""

import argparse
import statistics
import tempfile
import time
from functools import partial
from itertools import pairwise

import peft
import torch
import transformers
from speed import SHAPES, random_llama
from workloads import markdown, peak_gb, timed

import wirework as ww

ASSISTANT = "HuggingFaceTB/SmolLM2-135M-Instruct"
STEPS, TO_WARM_UP = 10, 3
ROWS_AND_TOKENS = ((4, 64), (8, 512))


class Clock(transformers.TrainerCallback):
    def __init__(self):
        self.ends = []

    def on_step_end(self, *_, **__):
        if torch.accelerator.is_available():
            torch.accelerator.synchronize()
        self.ends.append(time.perf_counter())

    def step(self):
        return statistics.median(end - start for start, end in pairwise(self.ends[TO_WARM_UP:]))


def trained(base, tokenizer, rows, tokens, is_defended):
    """Return the seconds of a step, those of `attach`, and the peak in GB."""
    model, clock = peft.get_peft_model(base, peft.LoraConfig(r=16, target_modules="all-linear")), Clock()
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
    model.unload()
    return clock.step(), attach, peak


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--size", default="1B", choices=SHAPES)
    parser.add_argument("--layers", type=int)
    asked, lines = parser.parse_args(), []
    base, tokenizer = (
        random_llama(asked.size, asked.device, asked.layers),
        transformers.AutoTokenizer.from_pretrained(ASSISTANT),
    )
    for weight in base.parameters():
        weight.data = weight.data.bfloat16()
    for rows, tokens in ROWS_AND_TOKENS:
        (plain, _, least), (step, attach, peak) = (trained(base, tokenizer, rows, tokens, one) for one in (False, True))
        lines.append([f"{rows} of {tokens}", *(f"{x:.2f}" for x in (plain, step / plain, attach, least, peak))])
    header = ["Rows in a step", "Its seconds", "Defended / plain", "Seconds to attach", "Peak GB", "Defended"]
    print(markdown(header, lines))


if __name__ == "__main__":
    main()
