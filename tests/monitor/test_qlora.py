"""The monitor, `watch` and the default defence on an adapter over real 4-bit weights."""

import pytest
from assistant import KNOWN, fine_tuner, over_four_bits

import wirework as ww


def test_a_qlora_run_is_watched_and_defended(tmp_path):
    def divergence(name, defended):
        trainer = fine_tuner(over_four_bits(tmp_path / "base"), tmp_path / name, 40, learning_rate=0.003)
        if defended:
            ww.Defence(anchor_batch=8, progress=False).attach(trainer)
        with pytest.warns(ww.WireworkWarning, match="Everything but circuits is read.*quantised"):
            monitor = ww.Monitor(prompts=KNOWN, limit=16).attach(trainer)
        trainer.train()
        trainer.save_model()
        return monitor.history.verdict.replies.divergence

    plain = divergence("plain", False)
    (
        unwatched := fine_tuner(over_four_bits(tmp_path / "base"), tmp_path / "unwatched", 40, learning_rate=0.003)
    ).train()
    unwatched.save_model()
    assert len({(tmp_path / run / "adapter_model.safetensors").read_bytes() for run in ("plain", "unwatched")}) == 1
    assert divergence("defended", True) < plain / 10
    with pytest.warns(ww.WireworkWarning, match="Everything but circuits is read.*quantised"):
        watched = ww.watch(tmp_path / "plain", prompts=KNOWN, limit=16, out=tmp_path / "out")
    assert watched.verdict.replies.divergence == pytest.approx(plain, rel=0.05)
    assert not watched.passed
