import numpy as np
import pytest
import torch
from planted import planted_rows
from tiny import byte_tokenizer, tiny_module

import wirework as ww
from wirework.discovery import prepared
from wirework.engine.patch import Patch

COMMON = {"tokenizer": byte_tokenizer(), "progress": False}
METHODS = [("acdc", {"threshold": 3e-3}), ("edge-pruning", {"steps": 4}), ("discogp", {"steps": 4})]


def find(method, settings, **options):
    return ww.find(tiny_module(dtype=torch.float64), planted_rows(8), method=method, **settings, **options, **COMMON)


def assert_same(circuit, expected):
    assert np.array_equal(circuit.kept, expected.kept)
    np.testing.assert_allclose(circuit.scores, expected.scores, atol=1e-4)


def watch_runs(monkeypatch, see):
    """Show `see` the number of tokens in each patched run's main pass, before it is made."""
    run = Patch.__call__

    def watched(batch, *arguments, **keywords):
        see(len(batch.batch.main.tokens.flatten()[batch.batch.main.real]))
        return run(batch, *arguments, **keywords)

    monkeypatch.setattr(Patch, "__call__", watched)


@pytest.mark.parametrize(("method", "settings"), METHODS)
def test_no_run_exceeds_the_token_budget_and_the_circuit_is_the_same(method, settings, monkeypatch):
    sizes = []
    watch_runs(monkeypatch, sizes.append)
    whole = find(method, settings)
    assert max(sizes) > 18
    sizes.clear()
    assert_same(find(method, settings, batch_tokens=18), whole)
    assert max(sizes) <= 18


@pytest.mark.parametrize(("method", "settings"), METHODS)
def test_running_out_of_memory_costs_a_few_tries_and_gives_the_same_circuit(method, settings, monkeypatch):
    whole, failures = find(method, settings), []

    def limited(tokens):
        if tokens > 12:
            failures.append(tokens)
            raise torch.OutOfMemoryError("out of memory")

    watch_runs(monkeypatch, limited)
    assert_same(find(method, settings), whole)
    assert 0 < len(failures) <= 6


def test_memory_that_runs_out_in_the_backward_pass_counts_no_row_twice():
    calls = []

    def run_out(gradient):
        raise MemoryError

    def loss(logits, answer, wrong):
        if logits.requires_grad:
            calls.append(1)
            if len(calls) == 11:
                logits.register_hook(run_out)
        return -logits[0].log_softmax(0)[answer[0]]

    interrupted = find("edge-pruning", {"steps": 3}, metric=loss)
    assert len(calls) > 3 * 8
    assert_same(interrupted, find("edge-pruning", {"steps": 3}, metric=loss))


def test_batches_that_there_is_no_room_to_keep_are_prepared_again(monkeypatch):
    made, prepare = [], Patch.__init__
    monkeypatch.setattr(Patch, "__init__", lambda *args, **more: made.append(1) or prepare(*args, **more))
    kept, few = find("edge-pruning", {"steps": 4}), len(made)
    monkeypatch.setattr(prepared, "free_bytes", lambda device: 1000)
    assert_same(find("edge-pruning", {"steps": 4}), kept)
    assert len(made) - few == few + 3


def test_a_row_that_never_fits_is_named(monkeypatch):
    def never_with_gradients(tokens):
        if torch.is_grad_enabled():
            raise MemoryError

    watch_runs(monkeypatch, never_with_gradients)
    with pytest.raises(ww.InputError, match=r"row \d.*does not fit in memory alone"):
        find("discogp", {"steps": 2})
