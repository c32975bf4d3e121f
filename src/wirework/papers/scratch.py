"""A small Llama with random weights, and a tokenizer made for its data."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from wirework.data.example import Example
from wirework.data.tokens import MAX_TOKENS, spaced
from wirework.papers.grok_config import ModelTable

START = "<s>"
MOST_WORDS = 4096


def new_tokenizer(parts: Sequence[Sequence[Example]], whole_numbers: bool) -> Any:
    """Return a tokenizer with a token for each common word that is in every part, and bytes for the rest.

    So a name is spelt out in training as it is in validation, where a token of its own would be untrained.
    """
    splitter = pre_tokenizers.ByteLevel(add_prefix_space=False)

    def words(rows: Sequence[Example]) -> Counter[str]:
        texts = (f" {row.prompt}{spaced(row.prompt, row.answers[0])}" for row in rows)
        return Counter(word for text in texts for word, _ in splitter.pre_tokenize_str(text))

    first, *others = map(words, parts)
    common = [word for word, _ in first.most_common() if all(word in other for other in others)]
    kept = [word for word in common if whole_numbers or not word[-1].isdigit()][:MOST_WORDS]
    vocabulary = dict.fromkeys([START, *sorted(splitter.alphabet()), *sorted(kept)])
    core = Tokenizer(models.BPE({word: number for number, word in enumerate(vocabulary)}, [], ignore_merges=True))
    core.normalizer = normalizers.Prepend(" ")  # the first word is then the same token as anywhere else
    core.pre_tokenizer, core.decoder = splitter, decoders.ByteLevel()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, bos_token=START, eos_token=START)


def new_llama(shape: ModelTable, vocabulary: int, seed: int) -> Any:
    """Return a Llama of this shape. Its matrices start at random, with a standard deviation of `init_scale`."""
    config = transformers.AutoConfig.for_model(
        "llama",
        vocab_size=vocabulary,
        num_hidden_layers=shape.layers,
        hidden_size=shape.width,
        num_attention_heads=shape.heads,
        intermediate_size=shape.mlp_width,
        max_position_embeddings=MAX_TOKENS,
        initializer_range=shape.init_scale,
        bos_token_id=0,
        eos_token_id=0,
    )
    with torch.random.fork_rng():
        torch.manual_seed(seed)
        return transformers.AutoModelForCausalLM.from_config(config)
