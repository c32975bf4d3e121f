"""The authors' recipe: a circuit for each sample, cut while its top token holds, and clusters with a null."""

import numpy as np
import pytest
import torch
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.papers.skill_paths.clustering import clusters_of
from wirework.papers.skill_paths.counting import Presence

WORDS = [f"{a}{b}{c}" for a in "abcdef" for b in "ghijk" for c in "lmno"]
ROWS = [{"original": f"{word} {word[0]}", "background": word[::-1]} for word in WORDS]


def noise(seed, groups=90, edges=400, share=0.3):
    return np.random.default_rng(seed).random((3, groups, edges)) < share


def with_mechanism(held, groups, edges):
    held[np.ix_([0], groups, edges)], held[np.ix_([1, 2], groups, edges)] = True, False
    return held


def clustered(held):
    return clusters_of(Presence(np.arange(held.shape[2]), held), 2, 0.6, 0)


def test_a_mechanism_of_some_samples_is_found_and_confirmed_though_all_together_show_none():
    members = np.random.default_rng(1).choice(90, 35, replace=False)
    held = with_mechanism(noise(0), members, range(30))
    held[0, np.setdiff1d(range(90), members), :30] = False
    first, second = clustered(held)
    assert first.is_real and first.groups == sorted(members) and first.confirmed_edges == 30
    assert not second.is_real and second.confirmed_edges == 0


@pytest.mark.parametrize("seed", range(5))
def test_clusters_that_only_the_circuits_sizes_make_are_not_real(seed):
    """Where a sample's original circuit happens to be large and its others small, every edge looks like a path."""
    random = np.random.default_rng(seed)
    held = random.random((3, 240, 300)) < random.choice([0.05, 0.95], (3, 240, 1))
    first = clustered(held)[0]
    assert first.confirmed_edges > 50 and not first.is_real


def test_an_edge_that_the_held_back_samples_lack_is_found_and_not_confirmed():
    held = with_mechanism(noise(0), range(45), range(30))
    held[0, 2::3, :10] = False
    first = clustered(held)[0]
    assert (first.found_edges, first.confirmed_edges) == (30, 20)


def test_two_mechanisms_are_named_and_only_the_first_gives_the_skills_paths(monkeypatch, tmp_path):
    from wirework.papers.skill_paths import study

    def planted(cache, pruner, label, groups):
        first_letters = [cache.encoder.tokenizer.decode(pairs[0].prompt[:1]) for pairs in groups]
        kept = [np.arange(12) if letter in "abc" else np.arange(20, 24) for letter in first_letters]
        kept = kept if "original" in label else [np.arange(0)] * len(groups)
        return study.Pruned(kept, np.ones(cache.model.graph.size, np.float32), [""] * len(groups))

    monkeypatch.setattr(study, "prune", planted)
    given = {"limit": 60, "held_out": 0, "tokenizer": byte_tokenizer(), "progress": False, "out": tmp_path}
    ww.skills(tiny_module(), {"mine": ROWS}, recipe="authors", **given)
    result = ww.load(tmp_path)
    first, second = result.clusters("mine")
    assert {text[0] for text in first.about["texts"]} == set("abc")
    assert {text[0] for text in second.about["texts"]} == set("def")
    assert result["mine"].minimal.union.tolist() == list(range(12)) and "mine has 2 mechanisms" in result.finding
    assert second.about["texts"][0] in (tmp_path / "report.html").read_text()


def test_each_samples_circuit_gives_the_models_own_top_token_under_zero_ablation(tmp_path):
    module, tokenizer = tiny_module(), byte_tokenizer()
    given = {"limit": 30, "held_out": 10, "tokenizer": tokenizer, "progress": False, "out": tmp_path}
    result = ww.skills(module, {"mine": ROWS}, recipe="authors", **given)
    assert (result.made["graph"], result.made["bos"], result.validation["mine"]["samples"]) == ("paper", False, 10)
    sizes = []
    for cluster in result.clusters("mine"):
        for text, file in zip(cluster.about["texts"], cluster.about["files"]["original"], strict=True):
            with torch.no_grad():
                top = (
                    module(tokenizer(text, add_special_tokens=False, return_tensors="pt").input_ids)
                    .logits[0, -1]
                    .argmax()
                )
            circuit = ww.load(tmp_path / file)
            row = {"prompt": text, "counterfactual": text[::-1], "answer": "."}
            (said,) = ww.patch(
                module,
                [row],
                circuit,
                metric=lambda logits, *_: logits[0].argmax().float(),
                tokenizer=tokenizer,
                bos=False,
            )
            assert said == top
            sizes.append(len(circuit) / circuit.graph.size)
    assert len(sizes) == 30 and max(sizes) > 0 and np.mean(sizes) < 0.5


def test_circuits_that_could_not_be_cut_to_size_are_noted():
    given = {"limit": 10, "held_out": 0, "clusters": 1, "length": 1, "tokenizer": byte_tokenizer(), "progress": False}
    with pytest.warns(ww.WireworkWarning, match="original circuits keep over 3 times"):
        ww.skills(tiny_module(), {"mine": ROWS}, recipe="authors", method="top-token:retries=0", share=0.01, **given)


def test_too_few_samples_to_confirm_a_cluster_are_refused():
    with pytest.raises(ww.InputError, match=r"limit=300.*per_sample"):
        ww.skills(tiny_module(), {"mine": ROWS}, clusters=2, tokenizer=byte_tokenizer())
