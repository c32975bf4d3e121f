import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from wirework.papers.function_vectors.drift import SenderOutputs, both_sides, circuit_drift, fv_drift

SHAPES = st.tuples(st.just(4), st.integers(1, 3), st.integers(1, 5), st.integers(1, 3))


@given(arrays(float, SHAPES, elements=st.floats(-100, 100)))
def test_circuit_drift_bounds_the_drift_of_the_vector(outputs):
    outputs = torch.from_numpy(outputs)
    moved, bound = both_sides(SenderOutputs(*outputs[:2]), SenderOutputs(*outputs[2:]))
    assert moved <= bound / 2**0.5 + 1e-9  # tighter than the proof's own last step


def test_the_tighter_bound_is_reached_when_every_sender_moves_alike():
    zeros, step = torch.zeros(3, 5, 2), torch.tensor([3.0, 4.0]).expand(3, 5, 2)
    moved, bound = both_sides(SenderOutputs(zeros, zeros), SenderOutputs(step, -step))
    assert (moved, bound) == pytest.approx((50, 50 * 2**0.5))


@pytest.mark.parametrize("size", [1, 1000])
def test_two_senders_that_swap_their_outputs_drift_while_the_vector_stays(size):
    then = torch.tensor([[[3.0 * size, 4.0 * size], [0, 0]]])
    before, after = SenderOutputs(then, then), SenderOutputs(then.flip(1), then.flip(1))
    assert both_sides(before, after)[0] == 0 == fv_drift(then, then.flip(1), torch.tensor([0, 1]))
    assert circuit_drift(before, after) == pytest.approx(2 * 5 * size)  # two senders, on two distributions
    assert fv_drift(then, then.flip(1), torch.tensor([0])) == pytest.approx(5 * size)
