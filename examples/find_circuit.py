"""Find a circuit, test it on rows it has not seen, and measure its stability. Usage: [MODEL [OUT]]"""

import sys
from pathlib import Path

import wirework as ww

model = sys.argv[1] if len(sys.argv) > 1 else "openai-community/gpt2"
out = Path(sys.argv[2] if len(sys.argv) > 2 else "runs/find-circuit")

circuit = ww.find(model, "ioi", metric="logit-diff", edges=500, limit=16, out=out / "ioi.circuit")
evaluation = ww.evaluate(circuit, "ioi", limit=8)
stability = ww.stability(model, "ioi", by="split-half", metric="logit-diff", limit=32)

print(circuit, evaluation.finding, stability.finding, sep="\n\n")
print("Wrote", ww.report(evaluation, stability, out=out / "report.html"))
