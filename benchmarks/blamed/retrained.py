"""Train again without the rows that `blame` flagged, and without as many random ones."""

import json
import random
import sys
from pathlib import Path

import transformers

import wirework as ww

from ..watched.truth import load
from ..workloads import markdown
from .planted import CHECKED, KINDS, faulty, tuned
from .ranked import losses


def main(out):
    truth, flagged = json.loads((out / "truth.json").read_text()), ww.load(out / "blame").flagged
    rows, tokenizer = truth["rows"], transformers.AutoTokenizer.from_pretrained(out / "model")
    ways = {"model": [], "without-flagged": flagged}
    ways["without-random"] = random.Random(0).sample(range(len(rows)), len(flagged))
    lines = []
    for name, dropped in ways.items():
        if not (out / name).exists():
            kept = [row for place, row in enumerate(rows) if place not in dropped]
            tuned(kept, tokenizer, truth["seed"]).save_pretrained(out / name)
        model = load(str(out / name))
        counts = map(len, faulty(model, tokenizer, truth["checked"]).values())
        lines.append([name, len(dropped), *counts, f"{losses(model, tokenizer, truth['held_out']).mean():.2f}"])
        print(lines[-1], flush=True)
    print(f"Faulty replies, of {CHECKED} that blame never saw:")
    print(markdown(["Model", "Dropped", *KINDS, "Loss on clean held-out rows"], lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
