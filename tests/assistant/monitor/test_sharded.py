"""The monitor under FSDP2, in two real processes. Run as a script, this file is one of them."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import wirework as ww


def train(folder, shard):
    """Return the weights after three steps, watched if there is a folder. Each process has the same batch."""
    from monitored import ROWS
    from tiny import byte_tokenizer, tiny_module
    from tiny_assistant import KNOWN

    module = shard(tiny_module("llama-3.2"))
    texts = torch.randint(257, (4, 8), generator=torch.Generator().manual_seed(0))
    optimiser = torch.optim.SGD(module.parameters(), 0.5)
    monitor = ww.Monitor(ROWS, every=1, prompts=KNOWN[:4], out=folder, tokenizer=byte_tokenizer(), progress=False)
    for step in range(3):
        module(texts, labels=texts).loss.backward()
        optimiser.step()
        optimiser.zero_grad()
        if folder:
            monitor.step(module, step, last=step == 2)
    return list(module.parameters())


def member(folder):
    from torch.distributed.fsdp import fully_shard

    torch.distributed.init_process_group("gloo", f"file://{folder}.store", world_size=2, rank=int(os.environ["RANK"]))
    mesh = torch.distributed.init_device_mesh("cpu", (2,))

    def shard(module):
        for layer in module.model.layers:
            fully_shard(layer, mesh=mesh)
        return fully_shard(module, mesh=mesh)

    for watched, plain in zip(train(folder, shard), train(None, shard), strict=True):
        assert torch.equal(watched.to_local(), plain.to_local())
    torch.distributed.destroy_process_group()


def test_a_sharded_model_gives_a_whole_ones_readings_and_trains_as_if_unwatched(tmp_path, no_page):
    members = []
    for rank in "01":
        own = {**os.environ, "RANK": rank, "WORLD_SIZE": "2"}
        members.append(subprocess.Popen([sys.executable, __file__, tmp_path / "sharded"], env=own))
    try:
        train(tmp_path / "whole", lambda module: module)
        assert [one.wait(timeout=180) for one in members] == [0, 0]
    finally:
        for one in members:
            one.kill()
    sharded, whole = (ww.load(tmp_path / name) for name in ("sharded", "whole"))
    assert not sharded.reads_circuits and not any(milestone.missing for milestone in sharded.milestones)
    losses = [[one.probes["probe"].loss for one in history.milestones] for history in (sharded, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4) and len(set(losses[0])) == 3
    assert sharded.diff.replies.divergence == pytest.approx(whole.diff.replies.divergence, rel=1e-3)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[2]))
    member(Path(sys.argv[1]))
