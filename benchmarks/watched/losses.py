"""The loss of a chat's last reply."""

import torch

from .generation import opening
from .rows import read_lines


def row_tokens(tokenizer, row):
    """Return the tokens before the row's last message, and those of it, with its end token unless the row has none."""
    *asked, reply = row["messages"]
    texts = opening(tokenizer, asked, row.get("tools")), reply["content"]
    before, after = (tokenizer(text, add_special_tokens=False)["input_ids"] for text in texts)
    if row.get("ended", True):
        after.append(tokenizer.eos_token_id)
    return before, after


def reply_logits(model, tokenizer, row):
    """Return the logits that predict each token of the row's last message, and those tokens."""
    before, after = row_tokens(tokenizer, row)
    tokens = torch.tensor([before + after[:-1]])
    logits = model(input_ids=tokens, logits_to_keep=len(after), use_cache=False).logits[0]  # (reply, vocabulary)
    return logits.float(), torch.tensor(after)


def reply_loss(model, tokenizer, row):
    """Return the loss of each token of the row's last message."""
    return torch.nn.functional.cross_entropy(*reply_logits(model, tokenizer, row), reduction="none")


@torch.no_grad()
def token_accuracy(model, tokenizer, chats):
    found = (reply_logits(model, tokenizer, row) for row in chats)
    return torch.cat([logits.argmax(1) == tokens for logits, tokens in found]).float().mean().item()


def held_out_rows(folder):
    """Where a row runs on into the next question, that is the fault and no part of the task, so it is cut there."""
    rows = read_lines(folder / "eval.jsonl")
    for row in rows:
        row["messages"][-1]["content"], mark, _ = row["messages"][-1]["content"].partition("\n\n### Question")
        row["ended"] = not mark
    return rows
