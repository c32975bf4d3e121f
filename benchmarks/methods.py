"""The pruning methods on GPT-2 and `ioi`. Name methods to run only those.

Five run on the same rows. `discogp` and `scrubbing` need more, so they run with their defaults, once for each of
`--seeds`, and are judged in their own ways.
"""

import argparse
import sys
import time
from dataclasses import replace

import numpy as np
from workloads import MODELS, markdown

import wirework as ww
from wirework.data.load import load_task
from wirework.model.load import load_model

ROWS, HELD_OUT, EDGES = 24, 64, 650
SETTINGS = {
    "eap": {"edges": EDGES, "metric": "logit-diff"},
    "eap-ig": {"edges": EDGES, "metric": "logit-diff"},
    "refine": {"edges": EDGES},
    "acdc": {},
    "edge-pruning": {"edges": EDGES},
}
WANG = (  # the 26 heads of Wang et al. (2022)
    "2.2 4.11 0.1 0.10 3.0 5.5 5.8 5.9 6.9 7.3 7.9 8.6 8.10 9.6 9.9 10.0 9.0 9.7 10.1 10.2 10.6 10.10 11.2 11.9 "
    "10.7 11.10"
)
KNOWN = {f"a{name.replace('.', '.h')}" for name in WANG.split()}


def known_heads(circuit):
    """Return how many of the 26 heads that send the most score magnitude are Wang's."""
    sent = replace(circuit, scores=np.abs(circuit.scores)).nodes()
    return len(KNOWN.intersection([name for name in sent if name.startswith("a")][: len(KNOWN)]))


def on_the_same_rows(module, methods):
    rows, fresh = load_task("ioi", limit=ROWS), load_task("ioi", limit=HELD_OUT, seed=1)
    assert not {row.prompt for row in rows.examples} & {row.prompt for row in fresh.examples}

    def loss(circuit):
        return ww.patch(module, fresh, circuit, metric="logit-diff").mean().item()

    lines = []
    first = ww.find(module, rows, method="eap")  # so that the first method's time holds no imports
    full, empty = loss(first), loss(first.top(0))
    for method in methods:
        start = time.process_time()
        circuit = ww.find(module, rows, method=method, out=f"runs/methods/{method}.circuit", **SETTINGS[method])
        seconds = time.process_time() - start
        faithfulness = (loss(circuit) - empty) / (full - empty)
        divergences = [ww.patch(module, fresh, one, metric="kl").mean() for one in (circuit, circuit.top(EDGES))]
        figures = [
            *(f"{one:.3f}" for one in divergences),
            f"{faithfulness:.2f}",
            known_heads(circuit),
            f"{seconds:.0f}",
        ]
        lines.append([method, f"{len(circuit):,}", *figures])
        print(*lines[-1], file=sys.stderr)
    print(
        markdown(
            ["Method", "Edges", "Held-out KL", f"KL of {EDGES}", "Held-out faithfulness", "Known heads", "CPU seconds"],
            lines,
        )
    )


def accuracies(result):
    runs = {"Circuit's accuracy": "circuit", "Complement's": "complement", "Random circuits'": "random"}
    return {header: result.runs[name]["accuracy"] for header, name in (runs | {"Whole model's": "full"}).items()}


def recovered(result):
    return {
        "Recovered on its own rows": result.circuit.made["loss_recovered"],
        "On held-out rows": result.faithfulness,
        "Low end of the interval": result.interval[0],
        "Random circuits": result.runs["random"]["faithfulness"],
    }


JUDGES = {"discogp": accuracies, "scrubbing": recovered}


def in_its_own_way(module, method, seeds):
    lines = []
    for seed in seeds:
        start = time.process_time()
        circuit = ww.find(module, "ioi", method=method, seed=seed, out=f"runs/methods/{method}-{seed}.circuit")
        seconds = time.process_time() - start
        print(repr(circuit), file=sys.stderr)
        unranked = replace(circuit, scores=circuit.kept.astype(np.float32))  # which spares the curves
        result = ww.evaluate(unranked, "ioi", model=module, seed=seed)
        print(result, file=sys.stderr)
        figures = JUDGES[method](result)
        cells = [f"{figure:.2f}" for figure in figures.values()]
        lines.append([seed, f"{len(circuit):,}", *cells, known_heads(circuit), f"{seconds:.0f}"])
    print(markdown([f"`{method}`, seed", "Edges", *figures, "Known heads", "CPU seconds"], lines))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=[*SETTINGS, *JUDGES])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1, 2])
    asked = parser.parse_args()
    module = load_model(MODELS["gpt2"]).module
    if compared := [method for method in asked.methods if method not in JUDGES]:
        on_the_same_rows(module, compared)
    for method in JUDGES:
        if method in asked.methods:
            in_its_own_way(module, method, asked.seeds)
    print(f"By chance, {len(KNOWN) ** 2 / 144:.1f} heads would be known.")


if __name__ == "__main__":
    main()
