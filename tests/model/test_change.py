import pytest
import torch
from safetensors.torch import load_file
from tiny import byte_tokenizer
from tuned import KINDS, change_of, logits, plainly_loaded, save_pair

from wirework.model.change.rounding import rounded
from wirework.model.change.saving import save_model
from wirework.model.hooks import Hooks
from wirework.model.saved import Saved


def same(first, second):
    torch.testing.assert_close(first, second, atol=2e-4, rtol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_a_change_runs_from_the_base_to_the_fine_tune_and_is_saved_as_it_is_set(tmp_path, kind):
    save_pair(tmp_path, kind)
    base, tuned = (logits(plainly_loaded(tmp_path / name, tmp_path / "base")) for name in ("base", "tuned"))
    assert (base - tuned).abs().max() > 0.05
    change = change_of(tmp_path)
    for share, wanted in [(0, base), (1, tuned)]:
        change.scale(share)
        same(logits(change.module), wanted)
    change.scale(0.4)
    between = logits(change.module)
    assert min((between - end).abs().max() for end in (base, tuned)) > 0.01
    save_model(change, Saved(str(tmp_path / "tuned")), byte_tokenizer(), tmp_path / "out")
    same(logits(plainly_loaded(tmp_path / "out", tmp_path / "base")), between)


@pytest.mark.parametrize("kind", ["full", "rslora-ranks"])
def test_what_is_saved_has_the_names_shapes_and_precision_of_the_fine_tune(tmp_path, kind):
    save_pair(tmp_path, kind, dtype=torch.bfloat16)
    out = tmp_path / "out"
    save_model(change_of(tmp_path), Saved(str(tmp_path / "tuned")), byte_tokenizer(), out)
    before, after = (load_file(next(folder.glob("*.safetensors"))) for folder in (tmp_path / "tuned", out))
    torch.testing.assert_close(after, before, atol=0, rtol=0)
    assert {one.dtype for one in after.values()} == {torch.bfloat16}


@pytest.mark.parametrize("kind", ["full", "full-gpt2", "rslora-ranks"])
def test_a_parts_size_is_the_norm_of_its_change(tmp_path, kind):
    save_pair(tmp_path, kind)
    change = change_of(tmp_path)
    part = next(part for part in change.parts if part.name.endswith(("o_proj", "attn.c_proj")))

    matrix = part.layer.get_delta_weight("default") if change.adapter else part.weight - part.before
    assert part.squared_size() == pytest.approx(matrix.square().sum().item(), rel=1e-4)


@pytest.mark.parametrize("kind", ["full", "full-gpt2", "saved-modules"])
def test_what_was_trained_through_a_correction_is_in_the_weights_afterwards(tmp_path, kind):
    save_pair(tmp_path, kind)
    change = change_of(tmp_path)
    parts = [part for part in change.parts if "wte" not in part.name and (kind, part.name) != ("full-gpt2", "lm_head")]
    before = logits(change.module)
    with Hooks() as hooks:
        for one in (one for part in parts for one in part.trainable(hooks)):
            one.weight.data += one.size * torch.randn_like(one.weight)
        during = logits(change.module)
    assert (during - before).abs().max() > 0.05
    same(logits(change.module), during)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("share", [-0.3, 0, 0.3])
def test_a_change_of_less_than_half_a_step_survives_rounding_on_average(dtype, share):
    step = torch.finfo(dtype).eps
    values = torch.full((10_000,), 1.5 + share * step)
    assert (values.to(dtype) == 1.5).all()
    steps = (rounded(values, dtype).double() - 1.5) / step
    assert steps.mean().item() == pytest.approx(share, abs=0.02) and steps.abs().max() == (share != 0)
