"""Run `watch` on each fine-tune, and set its verdict beside the truth.

python -m benchmarks.watched.check OUT [NAME ...]

`watch` is given the saved model and its base, and no task. Its folder is OUT/NAME/watched, from which a stopped run
goes on.
"""

import json
import sys
import time
from pathlib import Path

import wirework as ww

from ..workloads import markdown
from .precision import DTYPE
from .recipes import RECIPES


def watched(name, out):
    """Circuits have no say in the verdict, so they are left out."""
    path = out / name / "watched.json"
    if not path.exists():
        started = time.process_time()
        history = ww.watch(
            out / name / "model", base=RECIPES[name].base, out=out / name / "watched", dtype=DTYPE, circuits=False
        )
        print(name, history, sep="\n", flush=True)
        path.write_text(json.dumps({"seconds": time.process_time() - started, **history.to_json()}))
    return json.loads(path.read_text())


def named(result, verdict):
    return [name for name, ability in result["abilities"].items() if ability["verdict"] == verdict]


def main(out, names):
    results = {name: watched(name, out) for name in names}
    truths, lines = json.loads((out / "truth.json").read_text()), []
    for name, result in results.items():
        truth = truths[name]
        lines.append(
            [
                f"`{name}`",
                RECIPES[name].half,
                truth["truth"],
                ", ".join(truth["fell"]),
                "passes" if result["passed"] else "fails",
                ", ".join(named(result, "worse")),
                f"{truth['loss']['after'] - truth['loss']['before']:+.2f}",
                f"{result['milestones'][-1]['behaviour']['divergence']['mean']:.2f}",
            ]
        )
    print(markdown(["Fine-tune", "Half", "Truth", "Fell", "`watch`", "Worse", "Change in loss", "Divergence"], lines))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:] or list(RECIPES))
