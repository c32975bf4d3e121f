"""How fast weights are hashed, in CPU seconds: `python benchmarks/fingerprint.py`."""

import tempfile
import time
from pathlib import Path

import torch
import transformers

from wirework.model import fingerprint

LARGE = 8e9


def report(label, job, weights):
    seconds = []
    for _ in range(3):
        start = time.process_time()
        job()
        seconds.append(time.process_time() - start)
    rate = weights / sorted(seconds)[1]
    print(f"{label}: {rate / 1e9:.2f} billion weights a second, so {LARGE / rate:.1f} s for 8 billion")


torch.set_num_threads(1)
# One layer of Llama 3 8B. The values do not matter.
config = transformers.LlamaConfig(num_hidden_layers=1, intermediate_size=14336, num_key_value_heads=8, vocab_size=256)
with torch.device("meta"):
    module = transformers.LlamaForCausalLM(config)
for weight in module.to_empty(device="cpu").parameters():
    weight.data.fill_(0.5)
count = module.num_parameters()
report("float32 in memory", lambda: fingerprint.of_module(module), count)
module.bfloat16()
report("bfloat16 in memory", lambda: fingerprint.of_module(module), count)
with tempfile.TemporaryDirectory() as folder:
    module.save_pretrained(folder)
    report("bfloat16 files, already cached", lambda: fingerprint.of_folder(Path(folder)), count)
