"""Whole greedy replies from `transformers.generate`."""

import torch
import transformers
from transformers.integrations.sdpa_attention import sdpa_attention_forward
from transformers.masking_utils import sdpa_mask

ROUND = 8
"""Tokens written before the rows that have finished leave the batch."""


def grouped_attention(module, query, key, value, attention_mask, scaling=None, **keywords):
    """The same attention as `sdpa`, without a copy of the keys for each query head, which is most of a CPU's step."""
    if query.shape[2] > 1:
        return sdpa_attention_forward(module, query, key, value, attention_mask, scaling=scaling, **keywords)
    grouped = query.reshape(*key.shape[:2], -1, key.shape[-1])
    output = torch.nn.functional.scaled_dot_product_attention(grouped, key, value, attention_mask, scale=scaling)
    return output.reshape(len(query), 1, query.shape[1], -1), None


transformers.AttentionInterface.register("grouped", grouped_attention)
transformers.AttentionMaskInterface.register("grouped", sdpa_mask)


def opening(tokenizer, messages, tools=None):
    """Return the text that the model reads before it replies."""
    return tokenizer.apply_chat_template(messages, tools=tools, add_generation_prompt=True, tokenize=False)


def generate(model, tokenizer, texts, limits):
    """Return, for each text, the reply, its length in tokens, and whether it ended within its limit."""
    end = tokenizer.eos_token_id
    # Given a view of each row's last token, a CPU in bfloat16 copies the frozen unembedding once for every row.
    hook = model.get_output_embeddings().register_forward_pre_hook(lambda _, inputs: inputs[0].contiguous())
    model.set_attn_implementation("grouped")
    batch = tokenizer(texts, return_tensors="pt", padding=True, padding_side="left", add_special_tokens=False)
    tokens, mask, cache = batch["input_ids"], batch["attention_mask"], None
    written = [[] for _ in texts]
    rows = list(range(len(texts)))
    while rows:
        output = model.generate(
            input_ids=tokens,
            attention_mask=mask,
            cache=cache,
            max_new_tokens=ROUND,
            do_sample=False,
            eos_token_id=end,
            pad_token_id=end,
            use_cache=True,
            return_dict_in_generate=True,
        )
        new = output.sequences[:, tokens.shape[1] :]
        for row, more in zip(rows, new.tolist(), strict=True):
            written[row] += more
        going = [place for place, row in enumerate(rows) if end not in written[row] and len(written[row]) < limits[row]]
        rows = [rows[place] for place in going]
        tokens, mask, cache = output.sequences[going], torch.cat([mask, torch.ones_like(new)], 1)[going], output.cache
        cache.batch_select_indices(torch.tensor(going, dtype=torch.long))
    hook.remove()

    replies = []
    for reply in written:
        kept = reply[: reply.index(end)] if end in reply else reply
        replies.append({"reply": tokenizer.decode(kept), "tokens": len(kept), "ended": end in reply})
    return replies
