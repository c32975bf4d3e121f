"""The monitor under FSDP2, in two real processes. Run as a script, this file is one of them."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

import wirework as ww


def train(folder, shard):
    """Return the weights after three steps, watched if there is a folder. Each process has the same batch."""
    from assistant import KNOWN
    from monitored import ROWS
    from tiny import byte_tokenizer, tiny_module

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

    torch.distributed.init_process_group("gloo")
    mesh = torch.distributed.init_device_mesh("cpu", (2,))

    def shard(module):
        for layer in module.model.layers:
            fully_shard(layer, mesh=mesh)
        return fully_shard(module, mesh=mesh)

    for watched, plain in zip(train(folder, shard), train(None, shard), strict=True):
        assert torch.equal(watched.to_local(), plain.to_local())
    torch.distributed.destroy_process_group()


def test_a_sharded_model_gives_a_whole_ones_readings_and_trains_as_if_unwatched(tmp_path, no_page):
    launch = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run([*launch, __file__, tmp_path / "sharded"], check=True, timeout=180)
    train(tmp_path / "whole", lambda module: module)
    sharded, whole = (ww.load(tmp_path / name) for name in ("sharded", "whole"))
    assert not sharded.reads_circuits and not any(milestone.missing for milestone in sharded.milestones)
    losses = [[one.probes["probe"].loss for one in history.milestones] for history in (sharded, whole)]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4) and len(set(losses[0])) == 3
    assert sharded.verdict.replies.divergence == pytest.approx(whole.verdict.replies.divergence, rel=1e-3)


if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).parents[1]))
    member(Path(sys.argv[1]))
