"""The monitor and the defence under TRL's trainers that learn from preferences or rewards."""

import warnings

import pytest
import torch
import trl
from datasets import Dataset
from monitored import weights
from tiny_assistant import KNOWN, THINGS, assistant, chat_tokenizer, encoded

import wirework as ww

pytestmark = pytest.mark.usefixtures("no_page")


def said(role, text):
    return [{"role": role, "content": text}]


def trainer_of(kind, folder):
    tokenizer = chat_tokenizer()
    tokenizer.pad_token = tokenizer.eos_token
    for saved in (assistant(), tokenizer):
        saved.save_pretrained(folder / "base")
    good, bad = said("assistant", "good"), said("assistant", "bad")
    rows = [{"prompt": said("user", f"Rate {thing}")} for thing in THINGS[:8]]
    settings = {"max_steps": 2, "learning_rate": 0.01, "per_device_train_batch_size": 4, "save_strategy": "no"}
    settings |= {"report_to": "none", "disable_tqdm": True, "use_cpu": True, "bf16": False}
    more = {}
    if kind == "DPO":
        rows = [row | {"chosen": good, "rejected": bad} for row in rows]
    elif kind == "KTO":
        rows = [row | {"completion": [bad, good][n % 2], "label": bool(n % 2)} for n, row in enumerate(rows)]
    else:
        settings |= {"num_generations": 2, "max_completion_length": 6, "temperature": 3.0}
        more["reward_funcs"] = lambda completions, **_: [float(sum(map(ord, one[0]["content"]))) for one in completions]
    arguments = getattr(trl, f"{kind}Config")(str(folder), **settings)
    data = Dataset.from_list(rows)
    return getattr(trl, f"{kind}Trainer")(
        str(folder / "base"), args=arguments, train_dataset=data, eval_dataset=data, processing_class=tokenizer, **more
    )


@pytest.mark.parametrize("kind", ["DPO", "KTO", "GRPO"])
def test_the_monitor_leaves_training_alone_and_the_defence_takes_part_in_it(kind, tmp_path):
    (plain := trainer_of(kind, tmp_path / "plain")).train()
    monitored = trainer_of(kind, tmp_path / "monitored")
    with warnings.catch_warnings(record=True, action="always", category=ww.WireworkWarning) as notes:
        monitor = ww.Monitor(every=2, prompts=KNOWN, circuits=False, limit=12).attach(monitored)
        monitored.train()
    assert not [str(note.message) for note in notes if "Error" in str(note.message)]
    assert torch.equal(weights(monitored.model), weights(plain.model))
    assert [(one.step, one.missing) for one in monitor.history.milestones] == [(0, {}), (2, {})]
    first = monitor.history.milestones[0].task
    if kind == "GRPO":
        assert first is None
    else:  # the loss of the preferred reply
        row = encoded(f"Rate {THINGS[0 if kind == 'DPO' else 1]}", "good")
        expected = assistant()(row["input_ids"][None], labels=row["labels"][None]).loss.item()
        assert first.losses[0] == pytest.approx(expected, rel=1e-3)

    defended = trainer_of(kind, tmp_path / "defended")
    ww.Defence(anchor_texts=8, progress=False).attach(defended)
    defended.train()
    assert weights(defended.model).isfinite().all()
    assert not torch.equal(weights(defended.model), weights(plain.model))
