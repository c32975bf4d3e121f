import json

import pytest
import torch
from monitored import ROWS, unknown_module
from tiny import byte_tokenizer, tiny_module
from tuned import save_pair

import wirework as ww
from wirework.cli.main import main

pytestmark = pytest.mark.usefixtures("no_page")
QUICK = {"probes": ROWS, "circuits": False, "limit": 12, "locate": True, "progress": False}


def planted(folder, module, plant):
    for name in ("base", "tuned"):
        for saved in (module, byte_tokenizer()):
            saved.save_pretrained(folder / name)
        torch.manual_seed(0)
        with torch.no_grad():
            plant(module)


def located(folder, **more):
    return ww.watch(folder / "tuned", base=folder / "base", out=folder / "out", **QUICK | more).location


PLANTS = {
    "llama-o": ("llama", lambda module: module.model.layers[1].self_attn.o_proj.weight[:, 8:12]),
    "llama-q": ("llama", lambda module: module.model.layers[1].self_attn.q_proj.weight[8:12]),
    "gpt2-v": ("gpt2", lambda module: module.transformer.h[1].attn.c_attn.weight[:, 40:44]),
    "neox-k": ("gpt_neox", lambda module: module.gpt_neox.layers[1].attention.query_key_value.weight[28:32]),
}


@pytest.mark.parametrize(("family", "place"), PLANTS.values(), ids=PLANTS)
def test_a_change_planted_in_one_head_is_found_there_among_small_ones_everywhere(tmp_path, family, place):
    def plant(module):
        for weight in module.parameters():
            weight += 0.001 * torch.randn_like(weight)
        place(module).add_(torch.randn_like(place(module)))

    planted(tmp_path, tiny_module(family), plant)
    location = located(tmp_path)
    assert location.nodes[0].name == "a1.h2"
    assert location.nodes[0].damage == pytest.approx(location.whole.damage, rel=0.1)
    assert max(location.layers, key=lambda one: one.damage).name == "1"
    assert location.top > 0.9 and min(location.random) < 0.1


@pytest.mark.parametrize("kind", ["full-tied", "lora", "dora", "saved-modules", "token-rows", "four-bits"])
def test_the_parts_sum_to_the_damage_and_the_gain_that_are_measured(tmp_path, kind):
    save_pair(tmp_path, kind, size=0.03)
    location = located(tmp_path, task=ROWS[:8], tokenizer=tmp_path / "base")
    for shares in (location.matrices, location.layers):
        assert sum(one.damage for one in shares) == pytest.approx(location.whole.damage, rel=0.03)
        assert sum(one.gain for one in shares) == pytest.approx(location.whole.gain, rel=0.03)
    if kind in ("lora", "dora"):
        assert sum(one.damage for one in location.nodes) == pytest.approx(location.total.damage, rel=1e-3)
    first, last = (one.task.loss for one in ww.load(tmp_path / "out").milestones)
    assert location.whole.gain == pytest.approx(first - last, abs=1e-3)


def test_a_traced_model_has_nodes_too_and_the_command_prints_them(tmp_path, capsys):
    planted(tmp_path, unknown_module(), lambda module: module.model.decoder.layers[0].fc2.weight.mul_(-9))
    (tmp_path / "rows.jsonl").write_text("\n".join(map(json.dumps, ROWS)))
    command = ["watch", tmp_path / "tuned", "--probe", tmp_path / "rows.jsonl", "--out", tmp_path / "out", "--locate"]
    for more, code, said in [([], 2, "Give it with --base"), (["--base", tmp_path / "base"], 0, "layers.0.fc2")]:
        with pytest.raises(SystemExit) as end:
            main(list(map(str, command + more)))
        assert end.value.code == code and said in "".join(capsys.readouterr())
    location = ww.load(tmp_path / "out").to_json()["location"]
    assert (location["nodes"][0]["name"], location["top"]) == ("m0", pytest.approx(1, abs=1e-3))
