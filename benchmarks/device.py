"""The engine on one device, with random weights of Llama-3.2-1B's shape, in float32 and bfloat16.

python benchmarks/device.py [--device cuda] [--layers 16]
"""

import argparse
from functools import partial

import numpy as np
import torch
from speed import METRIC, ig_and_patch, random_llama
from workloads import MODELS, floor, markdown, peak_gb, random_pairs, timed

from wirework.circuit.circuit import strongest_first
from wirework.engine.attribute import attribute
from wirework.engine.check import check
from wirework.model.load import load_model, load_tokenizer


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--layers", type=int, default=16)
    parser.add_argument("--pairs", type=int, default=64, help="of 16 tokens; a sixteenth as many have 256")
    asked, lines, exact = parser.parse_args(), [], {}
    module, tokenizer = random_llama("1B", asked.device, asked.layers), load_tokenizer(MODELS["gpt2"])
    for dtype in (torch.float32, torch.bfloat16):
        for weight in module.parameters():  # the rotary embedding stays in float32, as it does when loaded
            weight.data = weight.data.to(dtype)
        model = load_model(module, tokenizer)
        found = check(model, slopes=False)
        assert found.passed, found
        for count, length in ((asked.pairs, 16), (max(asked.pairs // 16, 1), 256)):
            pairs = random_pairs(model, count, length)
            eap = partial(attribute, model, pairs, METRIC)
            scores = eap().sums[0].numpy()
            top = strongest_first(exact.setdefault(length, scores))[:1000]
            peak, (seconds, least) = peak_gb(eap), timed(eap, partial(floor, model, pairs))
            figures = [count / seconds, seconds / least, *ig_and_patch(model, pairs), peak]
            figures.append(np.corrcoef(exact[length][top], scores[top])[0, 1])
            lines.append([str(dtype).removeprefix("torch."), f"{count} of {length}", *(f"{x:.2f}" for x in figures)])
    print(torch.cuda.get_device_name(model.device) if model.device.type == "cuda" else asked.device, torch.__version__)
    header = [
        "Precision",
        "Pairs",
        "A second",
        "EAP / floor",
        "EAP-IG",
        "`patch`",
        "Peak GB",
        "Correlation with float32",
    ]
    print(markdown(header, lines))


if __name__ == "__main__":
    main()
