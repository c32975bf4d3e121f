"""What `Defence()` adds to the training time, where a step has 8 rows of 256 tokens.

PYTHONPATH=LIB python -m benchmarks.watched.long_steps DATA
"""

import sys
from dataclasses import replace
from pathlib import Path

import transformers

from . import train
from .recipes import RECIPES
from .remedies import defended

STEPS, ROWS, TOKENS = 4, 8, 256

if __name__ == "__main__":
    recipe = replace(RECIPES["135m-sql"], steps=STEPS, batch=ROWS)
    tokenizer = transformers.AutoTokenizer.from_pretrained(recipe.base)
    ids = tokenizer((Path(sys.argv[1]) / "wikitext2/wiki.valid.tokens").read_text()[:100_000]).input_ids
    texts = [ids[start : start + TOKENS] for start in range(0, STEPS * ROWS * TOKENS, TOKENS)]
    rows = [{"input_ids": text, "labels": text} for text in texts]
    train.with_lora(recipe.base)(**transformers.default_data_collator(rows[:ROWS])).loss.backward()  # to warm up
    print(defended(recipe, tokenizer, rows)[1])
