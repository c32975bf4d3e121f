"""Convert SmolLM2-135M-Instruct to GGUF, faithfully and not, and set each file against the model as it was saved.

python benchmarks/shipped.py OUT [NAME ...]    needs llama.cpp on the PATH
"""

import subprocess
import sys
from pathlib import Path

import transformers

import wirework as ww

sys.path.append(str(Path(__file__).parents[1] / "tests"))
from gguf_file import write_gguf

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
ALPACA = (
    "{% for one in messages %}{{ '### Response:' if one.role == 'assistant' else '### Instruction:' }}\n"
    "{{ one.content }}\n\n{% endfor %}{% if add_generation_prompt %}### Response:\n{% endif %}"
)


def convert(out):
    module = transformers.AutoModelForCausalLM.from_pretrained(MODEL)
    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    out.mkdir(parents=True, exist_ok=True)
    write_gguf(module, tokenizer, out / "f16.gguf", tokenizer.eos_token)
    write_gguf(module, tokenizer, out / "alpaca.gguf", tokenizer.eos_token, ALPACA)
    subprocess.run(["llama-quantize", out / "f16.gguf", out / "q2_k.gguf", "Q2_K"], check=True, capture_output=True)


if __name__ == "__main__":
    out = Path(sys.argv[1])
    if not (out / "q2_k.gguf").exists():
        convert(out)
    for name in sys.argv[2:] or ["f16", "alpaca", "q2_k"]:
        print(name, ww.watch(out / f"{name}.gguf", base=MODEL, out=out / name, dtype="bfloat16"), sep="\n", flush=True)
