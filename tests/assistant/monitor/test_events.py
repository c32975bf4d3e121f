from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

from wirework.assistant.monitor.choice import choose_checkpoint
from wirework.assistant.monitor.events import Rules, diff_over, events_at
from wirework.assistant.monitor.milestones import Milestone
from wirework.assistant.sentences import finding
from wirework.errors import InputError
from wirework.tracking.correlation import change_point, correlate
from wirework.tracking.measurement import Measurement
from wirework.tracking.paired import gain_p_value

ROWS = 200


def reading(accuracy=1.0, stability=0.5, error=0.02, retention=1.0, loss=1.0):
    right = tuple(np.arange(ROWS) < round(accuracy * ROWS))
    losses = tuple(loss * np.linspace(0.5, 1.5, ROWS))
    circuit = {"stability": stability, "standard_error": error, "retention": retention}
    return Measurement(**circuit, losses=losses, right=right, likelihood_accuracy=accuracy)


def run(rules=None, **probes):
    milestones = []
    for step, readings in enumerate(zip(*probes.values(), strict=True)):
        milestones.append(Milestone(step, dict(zip(probes, readings, strict=True))))
        milestones[-1] = replace(milestones[-1], events=events_at(milestones, rules or Rules()))
    return milestones


def fired(rules=None, **probes):
    return [(event.kind, event.step) for milestone in run(rules, **probes) for event in milestone.events]


def learning(train, validation):
    return fired(train=list(map(reading, train)), validation=list(map(reading, validation)))


def test_grokking_is_the_first_surge_after_a_plateau_at_any_height():
    assert learning([0, 1, 1, 1, 1, 1, 1], [0, 0, 0, 0, 0.02, 0.3, 0.9]) == [("grokking", 5)]
    assert learning([0, 0.6, 1, 1], [0, 0, 0.02, 0.98]) == [("grokking", 3)]
    assert learning([0, 0.35, 0.36, 0.35, 0.35, 0.35], [0, 0, 0, 0.03, 0.05, 0.38]) == [("grokking", 5)]


@pytest.mark.parametrize(
    ("train", "validation"),
    [
        pytest.param([0, 0.2, 0.4, 0.6, 0.8, 1], [0, 0.1, 0.3, 0.5, 0.7, 0.9], id="ordinary learning"),
        pytest.param([0.1, 0.1, 0.1, 0.1, 0.1, 0.9], [0, 0, 0, 0, 0, 0.8], id="both take off together"),
        pytest.param([0.1 + 0.015 * step for step in range(7)], [0] * 6 + [0.15], id="training is still rising"),
        pytest.param([1] * 8, [0.04 * step for step in range(8)], id="a slow climb"),
        pytest.param([1, 1, 1, 1, 0.3, 1], [0.5, 0.5, 0.5, 0.5, 0.1, 0.5], id="a loss spike that heals"),
    ],
)
def test_other_curves_are_not_grokking(train, validation):
    assert learning(train, validation) == []


def test_five_points_on_too_few_rows_is_not_confirmed():
    few = [replace(reading(), right=(step == 5, *[False] * 15)) for step in range(6)]
    assert fired(train=[reading()] * 6, validation=few) == []


def test_the_paired_test_is_the_exact_binomial_one():
    before, after = [True] * 3 + [False] * 11 + [True] * 5, [False] * 3 + [True] * 16
    assert gain_p_value(before, after) == pytest.approx(stats.binomtest(11, 14, alternative="greater").pvalue)
    assert gain_p_value(before, before) == 1


def test_a_rise_and_a_fall_in_stability_each_fire_once():
    values = np.repeat([0.02, 0.4, 0.1], 15) + np.random.default_rng(0).normal(0, 0.02, 45)
    assert fired(a=[reading(stability=x) for x in values]) == [("stability-rise", 15), ("stability-fall", 30)]


def test_a_change_within_the_measurements_error_is_no_event_however_steady_the_past():
    assert fired(a=[reading(stability=x, error=0.05) for x in [0.5] * 10 + [0.55]]) == []
    assert fired(a=[reading(stability=x, error=0.05) for x in [0.5] * 10 + [0.9]]) == [("stability-rise", 10)]


def test_forgetting_follows_performance_whatever_retention_says():
    falling = [reading(), reading(retention=0.9, accuracy=0.5), reading(retention=0.7), reading(0.5, retention=0.6)]
    assert fired(a=[*falling, falling[-1]]) == [("forgetting", 1), ("retention-fall", 2)]
    assert fired(Rules(drop=0.5), a=falling) == [("forgetting", 1)]
    assert fired(a=[reading(), reading(retention=0.1)]) == [("retention-fall", 1)]
    assert fired(a=[reading(), reading(retention=0.7, loss=2)]) == [("retention-fall", 1), ("forgetting", 1)]
    assert fired(train=falling, validation=falling) == [], "the task being learned cannot be forgotten"


def test_the_levels_of_any_number_of_tests_sum_to_at_most_alpha():
    assert 0.0499 < sum(Rules().level(test) for test in range(1, 100_000)) <= 0.05
    with pytest.raises(InputError, match="alpha"):
        Rules(alpha=5)


def flat(random, count, chance, error):
    def one():
        rows = {"right": tuple(random.random(40) < chance), "losses": tuple(random.exponential(size=40))}
        stability = random.normal(0.3, 0.05)
        return Measurement(stability=stability, standard_error=error, **rows, likelihood_accuracy=0, retention=0.5)

    return [one() for _ in range(count)]


@pytest.mark.parametrize("error", [0.05, 0.001], ids=["noise as stated", "noise beyond the standard error"])
def test_on_flat_noisy_series_alarms_keep_to_their_rate_for_a_run(error):
    random, runs, rules = np.random.default_rng(0), 100, Rules(alpha=0.2)
    counts = {"grokking": 0, "stability": 0, "forgetting": 0}
    for _ in range(runs):
        sets = {
            "train": [reading()] * 20,
            "validation": flat(random, 20, 0.3, error),
            "a": flat(random, 20, 0.7, error),
        }
        for kind in {kind.partition("-")[0] for kind, _ in fired(rules, **sets)} - {"retention"}:
            counts[kind] += 1
    assert max(counts.values()) <= rules.alpha * runs, counts


def walks(random, rho, count=50):
    values = random.normal(size=count + 50)
    for step in range(1, len(values)):
        values[step] += rho * values[step - 1]
    return values[50:]


@pytest.mark.parametrize("rho", [0, 0.8, 1])
def test_unrelated_series_seldom_correlate_however_smooth(rho):
    random = np.random.default_rng(1)
    pairs = [(walks(random, rho), walks(random, rho)) for _ in range(400)]
    assert np.mean([correlate(range(50), x, y).p_value <= 0.05 for x, y in pairs]) <= 0.07
    if rho:
        assert np.mean([stats.pearsonr(x, y).pvalue <= 0.05 for x, y in pairs]) > 0.25, "the plain test is no test"


def test_related_series_correlate_and_the_earlier_mover_is_named():
    random, steps = np.random.default_rng(0), range(0, 400, 10)
    x = walks(random, 0.5, 40)
    y = x + random.normal(size=40) / 2
    found = correlate(steps, x, y)
    assert found.r == pytest.approx(stats.pearsonr(x, y).statistic)
    assert found.p_value < 0.001
    early, late = ((np.arange(40) >= at) + random.normal(0, 0.1, 40) for at in (15, 22))
    found = correlate(steps, early, late)
    assert (found.stability_moves_at, found.accuracy_moves_at, found.first) == (150, 220, "stability")
    assert correlate(steps, late, early).first == "accuracy"
    assert correlate(steps, early, late / 100).first is None  # one row in a hundred is no move
    assert change_point(random.normal(size=40)) is None
    assert correlate(steps, x, [0.5] * 40) is None


def test_the_verdict_names_what_got_worse_and_the_last_checkpoint_before_it():
    probes = {"facts": list(map(reading, (0.9, 0.89, 0.6, 0.5))), "grammar": [reading()] * 4}
    found, choice = diff_over(run(**probes), Rules()), choose_checkpoint(run(**probes), Rules())
    assert ([change.probe for change in found.worse], choice.keep.step) == (["facts"], 1)
    assert finding(found).startswith("1 of 2 probes got worse: facts (accuracy 90% to 50%, loss 1.00 to 1.00).")
    assert diff_over(run(**probes)[2:], Rules()).worse[0].before.accuracy == 0.6


def test_the_checkpoint_to_keep_has_the_best_validation_loss_or_else_the_least_harm():
    probes = {"validation": [reading(loss=x) for x in (3, 2, 1, 2, 0.1)], "a": [reading()] * 4 + [reading(0.2)]}
    assert choose_checkpoint(run(**probes), Rules()).keep.step == 2
    harmed = choose_checkpoint(run(a=[reading(loss=x) for x in (1, 3, 2, 4)]), Rules())
    assert (harmed.keep.step, harmed.unharmed) == (2, False)
    assert (
        harmed.advice
        == "Every step that was measured is harmed, and step 2 lost least. To lose nothing, stay with step 0."
    )


def test_nothing_is_said_of_checkpoints_that_were_never_measured(tmp_path):
    def advice(milestones):
        return choose_checkpoint(milestones, Rules()).advice

    saved = []
    for milestone in run(a=[reading(loss=x) for x in (1, 3, 2, 4)]):
        (path := tmp_path / f"checkpoint-{10 * milestone.step}").mkdir()
        saved.append(replace(milestone, step=10 * milestone.step, path=str(path)))
    assert advice(saved).startswith("No checkpoint is unharmed, and checkpoint-20 lost least.")
    (tmp_path / "checkpoint-5").mkdir()
    saved[1] = replace(saved[1], probes={}, missing={"a": "out of memory"})
    assert "No checkpoint is unharmed" not in advice(saved)
    assert "Not measured, and perhaps unharmed: checkpoint-5, checkpoint-10." in advice(saved)
