import itertools
import random
from dataclasses import replace

import numpy as np
import pytest
from scipy import stats
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.data.load import load_task
from wirework.data.tokens import Pair
from wirework.similarity.kernels import choose_kernel
from wirework.similarity.statistics import BLOCKS, Blocks, estimate

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}


def uneven_rows(count, seed, letters="abcdefgh", answers="xy"):
    """Of 2 to 60 letters, most of them short, with labels drawn at random."""
    draw = random.Random(seed)
    texts = ("".join(draw.choices(letters, k=round(2 * 30 ** (draw.random() ** 2)))) for _ in range(count))
    return [
        {"prompt": f"{text}{n}(", "answer": draw.choice(answers), "group": draw.choice("PQQR")}
        for n, text in enumerate(texts)
    ]


def test_the_headline_is_the_weighted_mean_of_scipys_correlations_between_subtasks():
    module, rows = tiny_module(), [{**row, "counterfactual": "zz("} for row in uneven_rows(40, 0)]
    result = ww.stability(module, rows, by="group", **COMMON)
    own = {g: ww.find(module, [row for row in rows if row["group"] == g], **COMMON) for g in "PQR"}
    pairs = list(itertools.combinations("PQR", 2))
    weights = [own[a].made["rows"] * own[b].made["rows"] for a, b in pairs]
    expected = np.average([stats.spearmanr(own[a].scores, own[b].scores).statistic for a, b in pairs], weights=weights)
    assert result.stability == pytest.approx(expected, abs=1e-3)
    own_share = sum(circuit.made["rows"] ** 2 for circuit in own.values()) / 40**2
    literal = ww.stability(module, rows, by="group", include_self=True, **COMMON).stability
    assert literal == pytest.approx(own_share + (1 - own_share) * expected, abs=1e-3)


def test_p_values_are_uniform_under_random_labels_on_rows_of_very_unequal_length():
    module = tiny_module(num_hidden_layers=1)
    found = [ww.stability(module, uneven_rows(64, seed), by="group", seed=seed, **COMMON) for seed in range(100)]
    p_values = np.array([result.p_value for result in found])
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert (p_values <= 0.05).mean() <= 0.11
    # The same runs are repeated draws of one sampling process, so their mean is what an interval should cover.
    expected = np.mean([result.stability for result in found])
    assert np.mean([result.interval[0] <= expected <= result.interval[1] for result in found]) >= 0.85


def test_two_tasks_mixed_and_labelled_give_a_small_p_and_a_higher_ceiling(gpt2):
    rows = [
        {"prompt": row.prompt, "answer": row.answers[0], "counterfactual": row.counterfactual, "task": task}
        for task in ("ioi", "greater-than")
        for row in load_task(task, limit=24).examples
    ]
    result = ww.stability(gpt2.module, rows, by="task", tokenizer=gpt2.tokenizer)
    assert result.p_value <= 0.02  # twelve chunks can be split in 462 ways
    assert result.ceiling > result.stability
    assert len(result.clusters) == 2


@pytest.mark.parametrize("kernel", ["spearman", "cosine", "overlap"])
@pytest.mark.parametrize("noise", [1, 4])
def test_the_interval_covers_at_about_its_stated_rate(kernel, noise):
    random = np.random.default_rng(0)
    truth = random.standard_t(3, 150) + 0.5 * random.normal(size=(3, 150))
    blocks = Blocks.of([Pair((), (), subtask=str(row // 32), chunk=row // 4) for row in range(96)])

    def draw():
        sums = truth[blocks.subtask] + noise * random.normal(size=(24, 150)) * random.lognormal(0, 0.3, (24, 1))
        return estimate(sums, blocks, choose_kernel(kernel, 30), 0, permute=False)

    found = [draw() for _ in range(200)]
    expected = np.mean([one.stability for one in found])
    assert np.mean([one.interval[0] <= expected <= one.interval[1] for one in found]) >= 0.88
    # Covering by being wide would be no use.
    assert np.mean([one.standard_error for one in found]) < 2.2 * np.std([one.stability for one in found])


def test_memory_is_bounded_however_many_rows_there_are():
    blocks = Blocks.of([Pair((), (), subtask=str(row // 9000), chunk=row // 4) for row in range(40_000)])
    assert len(blocks.rows) <= BLOCKS
    assert blocks.sizes.tolist() == [9000] * 4 + [4000]


def test_split_half_has_no_ceiling_and_no_p_value():
    result = ww.stability(tiny_module(), uneven_rows(24, 0), by="split-half", **COMMON)
    assert (result.ceiling, result.p_value, list(result.subtasks.values())) == (None, None, [12, 12])
    assert "their own ceiling" in repr(result)


def test_top_is_ignored_with_a_warning_by_any_kernel_but_overlap(recwarn):
    module, rows = tiny_module(), uneven_rows(24, 0)
    ww.stability(module, rows, by="split-half", kernel="overlap", top=5, **COMMON)
    assert not [warning for warning in recwarn if "ignored" in str(warning.message)]
    with pytest.warns(ww.WireworkWarning, match="`top` is ignored by the cosine kernel"):
        ww.stability(module, rows, by="split-half", kernel="cosine", top=5, **COMMON)


def test_the_ceiling_is_printed_beside_the_stability():
    result = ww.stability(tiny_module(), uneven_rows(40, 0), by="group", **COMMON)
    first_line = repr(result).splitlines()[0]
    assert f"agree at {result.stability:.2f}" in first_line
    assert f"ceiling of {result.ceiling:.2f}" in first_line


def test_the_same_seed_gives_the_same_result_at_any_batch_size_and_another_seed_another():
    module, rows = tiny_module(), uneven_rows(40, 0)
    first, again, small, other = (
        ww.stability(module, rows, by=lambda row: row["group"], **COMMON, **more)
        for more in ({}, {}, {"batch_tokens": 10}, {"seed": 1})
    )
    assert first.to_json() == again.to_json()
    np.testing.assert_allclose(small.circuit.scores, first.circuit.scores, atol=1e-6)
    assert np.abs(other.circuit.scores - first.circuit.scores).max() > 1e-3


def test_overlap_is_the_share_of_strongest_edges_in_common_and_the_finding_says_when_it_parts_from_stability():
    result = ww.stability(tiny_module(), uneven_rows(40, 0), by="split-half", **COMMON)
    first, second = (set(np.argsort(-np.abs(own.scores))[:10]) for own in result.circuits.values())
    assert 0 < len(first & second) < 10 and result.overlap == pytest.approx(len(first & second) / 10)
    assert result.finding.startswith(f"The circuits of two random halves share {result.overlap:.0%} of their 10 strong")
    assert "strong edges are much the same" in replace(result, stability=-0.4, overlap=0.9).finding
    assert "strong ones are not the same" in replace(result, stability=0.7, overlap=0.1).finding
    assert "figures part" not in replace(result, stability=0.6, overlap=0.7).finding
