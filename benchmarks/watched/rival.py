"""Run finetunecheck's quick profile, which needs no judge, on some of the fine-tunes.

pip install --no-deps --target LIB finetunecheck==2.0.2 diskcache plotly rouge-score absl-py
PYTHONPATH=LIB python -m benchmarks.watched.rival OUT NAME ...
"""

import sys
import time
from pathlib import Path

from finetunecheck.config import QuickConfig
from finetunecheck.eval.runner import EvalRunner

from .recipes import RECIPES

TOKENS = 96
"""Its default of 512 takes over ten minutes a pair on one core."""

if __name__ == "__main__":
    for name in sys.argv[2:]:
        started, model = time.process_time(), str(Path(sys.argv[1], name, "model"))
        config = QuickConfig(base_model=RECIPES[name].base, finetuned_model=model, device="cpu", max_tokens=TOKENS)
        result = EvalRunner(config).run()
        seconds = f"{time.process_time() - started:.0f} s of CPU"
        print(name, result.verdict.value, result.forgetting.pattern.value, result.forgetting.most_affected, seconds)
