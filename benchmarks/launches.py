"""Count the operations launched, and the waits for the device, in one batch on a simulated card.

The model has the layers and heads of Llama 3 8B and is narrow, since neither count depends on its width. Tiles are cut
as they would be at its real width, with 40 GB free.
"""

from collections import Counter
from unittest.mock import patch as replacing

import simulator
import torch
import transformers
from torch.utils._python_dispatch import TorchDispatchMode
from workloads import MODELS, markdown, random_pairs

from wirework.engine import edge_sums
from wirework.engine.attribute import attribute
from wirework.engine.metrics import METRICS
from wirework.engine.patch import preparer
from wirework.model.load import load_model, load_tokenizer
from wirework.runtime.runtime import Runtime

WIDTH, REAL_WIDTH, FREE = 64, 4096, 40e9


class Launches(TorchDispatchMode):
    """Counts every operation that is not a view, those on the host too."""

    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += not operation.is_view
        return operation(*args, **(kwargs or {}))


def main():
    sizes = {"num_hidden_layers": 32, "num_attention_heads": 32, "num_key_value_heads": 8, "vocab_size": 50257}
    module = transformers.LlamaForCausalLM(transformers.LlamaConfig(hidden_size=WIDTH, intermediate_size=64, **sizes))
    metric, lines = METRICS["logit-diff"], []
    with simulator.simulated() as card, replacing.object(edge_sums, "free_bytes", lambda _: FREE * WIDTH / REAL_WIDTH):
        model = load_model(module.to("cuda"), load_tokenizer(MODELS["gpt2"]))
        pairs = random_pairs(model, 8, 64)
        prepared = preparer(model, pairs, "interchange")(pairs)
        kept = torch.rand(model.graph.size, generator=torch.Generator().manual_seed(0)).round()
        jobs = {
            "`attribute`": lambda: attribute(model, pairs, metric, Runtime(batch_tokens=10_000)),
            "one run of `patch`": lambda: metric.loss(prepared(kept)),
        }
        for name, job in jobs.items():
            card.counts = Counter()
            with Launches() as launches:
                job()
            lines.append([name, f"{launches.count:,}", card.counts["waits"], card.counts["uploads"]])
    print(markdown(["512 tokens", "Launches", "Waits", "Uploads"], lines))


if __name__ == "__main__":
    main()
