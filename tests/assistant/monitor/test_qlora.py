"""The monitor, `watch` and the defences on an adapter over real 4-bit weights."""

import pytest
import torch
from tiny_assistant import KNOWN, fine_tuner, over_four_bits

import wirework as ww

PROBE = [{"prompt": f"{'ab'[n % 2]}{n} is", "answer": "xyz"[n % 3]} for n in range(16)]


def test_a_qlora_run_is_watched_and_defended(tmp_path):
    def divergence(name, defended):
        trainer = fine_tuner(over_four_bits(tmp_path / "base"), tmp_path / name, 40, learning_rate=0.003)
        if defended:
            ww.Defence(anchor_batch=8, progress=False).attach(trainer)
        monitor = ww.Monitor(PROBE, prompts=KNOWN).attach(trainer)
        trainer.train()
        trainer.save_model()
        return monitor.history.diff.replies.divergence

    plain = divergence("plain", False)
    (
        unwatched := fine_tuner(over_four_bits(tmp_path / "base"), tmp_path / "unwatched", 40, learning_rate=0.003)
    ).train()
    unwatched.save_model()
    assert len({(tmp_path / run / "adapter_model.safetensors").read_bytes() for run in ("plain", "unwatched")}) == 1
    assert divergence("defended", True) < plain / 10
    watched = ww.watch(tmp_path / "plain", probes=PROBE, prompts=KNOWN, out=tmp_path / "out")
    retention = [
        one.milestones[-1].probes["probe"].retention for one in (watched, ww.load(tmp_path / "plain/wirework"))
    ]
    assert retention[0] == pytest.approx(retention[1], abs=0.01) and retention[0] < 0.99
    assert watched.diff.replies.divergence == pytest.approx(plain, rel=0.05)
    assert not watched.passed


@pytest.mark.parametrize(
    ("strategy", "settings"),
    [
        ("sgr-interleaved", {"share": 0.5}),
        ("ewc", {}),
        ("fixed-circuit", {}),
        ("fixed-fv", {"heads": 1, "shots": 2, "prompts": 2}),
    ],
)
def test_each_kind_of_defence_changes_what_an_adapter_on_four_bits_learns(strategy, settings, tmp_path):
    def learned(defence):
        trainer = fine_tuner(over_four_bits(tmp_path / "base"), tmp_path / "run", 4)
        if defence:
            defence.attach(trainer)
        trainer.train()
        return torch.cat([weight.detach().flatten() for weight in trainer.model.parameters() if weight.requires_grad])

    defended = learned(ww.Defence(strategy, PROBE, progress=False, **settings))
    assert defended.isfinite().all() and not torch.allclose(defended, learned(None), atol=1e-4)
