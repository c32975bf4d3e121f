import numpy as np
import pytest
from scipy import stats

from wirework.papers.forgetting.claims import bound_check, claims, judge
from wirework.papers.forgetting.scores import Run, decay_rate, spread
from wirework.papers.forgetting.signals import warning

STEADY = {
    "stability": 0.5,
    "retention": 1,
    "fv_drift": 0,
    "fv_length": 2,
    "loss": 1,
    "bound": 0,
    "probe_chance": 0,
    "likelihood": None,
}


def run_of(table, strategy="none", between=(), **more):
    """`table` has a row of accuracies for each milestone. `between` are at task a, while b is learned."""
    milestones = [
        {
            "step": 100 * n,
            "looks": [{"step": 110 + 10 * i, "tasks": {"a": STEADY | x}} for i, x in enumerate(between) if n == 2],
            "tasks": {t: STEADY | {"accuracy": x, "probe_accuracy": x} for t, x in zip("abc", row, strict=False)},
            **more,
        }
        for n, row in enumerate(table)
    ]
    return Run(strategy, 0, milestones, dict(zip("abc", range(1, len(table)), strict=False)))


def test_the_scores_follow_their_definitions():
    run = run_of([[0.1, 0.2, 0.3], [0.8, 0.3, 0.3], [0.9, 0.7, 0.6], [0.4, 0.6, 1.0]])
    assert run.scores() == pytest.approx(
        {
            "average_accuracy": 2 / 3,
            "lost_skill": None,
            "lost_format": None,
            "earlier_accuracy": 0.5,
            "forgetting": (0.5 + 0.1) / 2,
            "backward_transfer": (-0.4 - 0.1) / 2,
            "forward_transfer": (0.1 + 0.3) / 2,
            "new_task_gain": (0.5 + 0.7) / 2,
        }
    )
    assert (run.decay("a")["half_life"], run.decay("b")["half_life"]) == (200, None)
    run.milestones[2]["tasks"]["b"]["probe_chance"] = 0.55
    assert run.decay("b")["half_life"] == 100


@pytest.mark.parametrize(
    ("values", "rate"), [([0.8, 0.6, 0.45], 0.25), ([1, 0, 0], 1), ([1, 1.5], -0.5), ([0, 1], None)]
)
def test_the_rate_of_decay_is_the_share_lost_to_each_task(values, rate):
    assert decay_rate(values) == rate


def test_a_signal_that_moves_first_leads_and_one_that_never_moves_misses():
    retention, loss, accuracy = [0.99, 0.85, 0.6, 0.3], [1.02, 1, 1.01, 3], [1, 0.99, 0.98, 0.5]
    between = [
        {"retention": r, "loss": x, "probe_accuracy": a} for r, x, a in zip(retention, loss, accuracy, strict=True)
    ]
    run = run_of([[0, 0], [1, 0], [0.4, 1]], between=between)
    found = {signal: warning(run, signal) for signal in ("retention", "loss", "stability")}
    assert [(x["lead"], x["early"], x["missed"]) for x in found.values()] == [(20, 1, 0), (0, 0, 0), (None, 0, 1)]
    assert [x["auc"] for x in found.values()] == [1, 0.5, 0.5]
    assert found["retention"]["correlation"] == pytest.approx(stats.spearmanr([*retention, 1], [*accuracy, 0.4])[0])
    assert warning(run_of([[0, 0], [1, 0], [1, 1]], between=between[:3]), "retention")["false_alarms"] == 1
    sudden = warning(run_of([[0, 0], [1, 0], [0.4, 1]], between=between[3:]), "retention")
    assert (sudden["sudden"], sudden["losses"]) == (1, 0)


def test_the_interval_over_seeds_is_students():
    values = [0.2, 0.5, 0.4]
    np.testing.assert_allclose(spread([*values, None])["interval"], stats.ttest_1samp(values, 0).confidence_interval())


@pytest.mark.parametrize(
    ("values", "verdict"),
    [
        ([0.3, 0.31, 0.33], "supported"),
        ([-0.3, -0.31, -0.33], "contradicted"),
        ([0.001, 0.001, 0.002], "contradicted"),
        ([0.1, 0.5, -0.1], "inconclusive"),
        ([0.9], "inconclusive"),
        ([None, None], "inconclusive"),
    ],
)
def test_a_verdict_needs_the_whole_interval_on_one_side(values, verdict):
    assert judge("It helps.", "the gain", values).verdict == verdict


def verdicts(**ends):
    """Each strategy's final accuracy on the first task, and anything else that its records hold."""
    runs = {
        name: [run_of([[0, 0], [1, 0], [end + noise, 1]], name, **more) for noise in (0, 0.01)]
        for name, (end, more) in ((name.replace("_", "-"), value) for name, value in ends.items())
    }
    return {claim.claim.rstrip("."): claim.verdict for claim in claims(runs)}


def test_claims_compare_the_right_strategies_in_the_right_direction():
    found = verdicts(none=(0.1, {}), sgr=(0.5, {"buffer": {"a": 3}}), uniform=(0.8, {}), fixed_circuit=(0.4, {}))
    assert found["SGR beats no defence"] == found["Enforcing stability lessens forgetting"] == "supported"
    assert found["SGR beats uniform replay at equal cost"] == "contradicted"
    assert found["Stability falls when a task is forgotten"] == "contradicted"
    assert found["Stability gives early warning"] == found["SGR beats EWC"] == "inconclusive"


def test_a_claim_is_inconclusive_where_the_run_could_not_have_tested_it():
    held = "Holding the function vector does not stop forgetting"
    for left, verdict in {0.9: "supported", 0.4: "inconclusive"}.items():
        runs = [run_of([[0, 0], [left, 0], [end, 1]], unheld_accuracy=1) for end in (0.1, 0.11)]
        assert [one.verdict for one in claims({"fixed-fv": runs}) if held in one.claim] == [verdict]
    assert verdicts(none=(0.1, {}), sgr=(0.1, {"buffer": {"a": 0}}))["SGR beats no defence"] == "inconclusive"
    unforgotten = verdicts(none=(0.98, {}), fixed_circuit=(0.98, {}))
    assert unforgotten["Enforcing stability lessens forgetting"] == "inconclusive"


def test_lost_accuracy_is_split_into_skill_and_format():
    run = run_of([[0, 0], [0.9, 0], [0.1, 1]])
    run.milestones[1]["tasks"]["a"]["skill"], run.milestones[2]["tasks"]["a"]["skill"] = 0.95, 0.75
    assert run.lost("a") == pytest.approx({"skill": 0.2, "format": 0.6})


def test_an_ablation_is_judged_only_if_it_did_what_it_says():
    def verdict(runs, words):
        return next(one.verdict for one in claims(runs) if words in one.claim)

    for zero, expected in {0.2: "supported", 0.85: "inconclusive"}.items():
        held = {"unheld_accuracy": 1, "control_accuracy": {"zero": zero, "random": 0.1}}
        runs = {"fixed-fv": [run_of([[0, 0], [0.9, 0], [end, 1]], **held) for end in (0.1, 0.11)]}
        assert verdict(runs, "Holding") == expected
    for stability, expected in {0.44: "supported", 0.4: "inconclusive", 0.6: "inconclusive"}.items():
        ends = {"none": 0.1, "fixed-circuit": 0.5}
        runs = {name: [run_of([[0, 0], [1, 0], [end, 1]]) for _ in range(2)] for name, end in ends.items()}
        for run in runs["fixed-circuit"]:
            run.milestones[-1]["tasks"]["a"]["stability"] = stability
        assert verdict(runs, "Enforcing") == expected


def test_the_bound_is_a_check_that_can_fail_and_is_no_claim():
    run = run_of([[0, 0], [1, 0], [0, 1]])
    for drift, passed in {1: True, 3: False}.items():
        run.milestones[-1]["tasks"]["a"] |= {"bound": 2, "contrast_drift": drift}
        assert bound_check({"none": [run]}) == {"readings": 1, "largest_share": drift / 2, "passed": passed}
    assert not any("4.1" in one.claim for one in claims({"none": [run]}))


def test_stabilitys_fall_in_forgotten_tasks_is_set_against_its_fall_in_kept_ones():
    run = run_of([[0, 0, 0], [0.9, 0, 0], [0.9, 0.9, 0], [0.2, 0.85, 0.9]])
    run.milestones[-1]["tasks"]["a"]["stability"], run.milestones[-1]["tasks"]["b"]["stability"] = 0.1, 0.4
    (claim,) = (one for one in claims({"none": [run]}) if "than in those that are kept" in one.claim)
    assert "+0.30" in claim.figure
