import tracemalloc

import numpy as np
import pytest
import torch
from peft import LoraConfig, get_peft_model
from tiny import byte_tokenizer, even_pairs, tiny_model, tiny_module

import wirework as ww
from wirework.data.tokens import Pair
from wirework.engine import tables
from wirework.engine.attribute import attribute, scored_batches
from wirework.engine.metrics import METRICS
from wirework.errors import InputError
from wirework.inputs.options import Options
from wirework.runtime.resume import Resume
from wirework.runtime.runtime import Runtime
from wirework.similarity.kernels import choose_kernel
from wirework.similarity.memory import stability_bytes
from wirework.similarity.statistics import Blocks, estimate

NLL = METRICS["nll"]
COMMON = {"tokenizer": byte_tokenizer(), "progress": False}
ROWS = [{"prompt": f"{n:03}+", "answer": "x", "counterfactual": "zzz+", "part": n % 2} for n in range(64)]
LINE = 4 * tiny_model().graph.size


def by_row(pair):
    return pair.row


def leave_free(monkeypatch, lines):
    monkeypatch.setattr(tables, "free_bytes", lambda device: lines * LINE)


@pytest.mark.parametrize(
    ("job", "options", "message"),
    [
        (ww.attribute, {"per": "example"}, "each of 64 groups of rows need about .* GB is free. Score fewer rows"),
        (ww.attribute, {"per": "chunk"}, "each of 16 groups of rows"),
        (ww.attribute, {"per": "position"}, "each of 5 positions"),
        (ww.stability, {"by": "part"}, "64 rows in 2 subtasks need about .* fewer subtasks"),
    ],
)
def test_a_table_that_cannot_fit_is_refused_before_the_weights_load(job, options, message, monkeypatch):
    leave_free(monkeypatch, 4)
    assert ww.attribute(tiny_module(), ROWS, **COMMON).scores.any()  # one line for the whole set does fit
    monkeypatch.setattr(Options, "model", lambda *_: pytest.fail("the model was loaded"))
    with pytest.raises(InputError, match=message):
        job(tiny_module(), ROWS, **options, **COMMON)


def test_the_engine_refuses_a_table_that_cannot_fit_whoever_calls_it(monkeypatch):
    leave_free(monkeypatch, 4)
    with pytest.raises(InputError, match="GB is free"):
        attribute(tiny_model(), even_pairs(8), NLL, group=by_row)


def test_preview_counts_the_tables_and_says_when_stability_would_stop(monkeypatch):
    few, many = (ww.preview(tiny_module(), ROWS[:rows], by="part", batch_tokens=20, **COMMON) for rows in (16, 64))
    assert many.cost["table_bytes"] >= 16 * LINE
    assert many.cost["work_bytes"] - few.cost["work_bytes"] == many.cost["table_bytes"] - few.cost["table_bytes"] > 0
    assert not many.notes
    leave_free(monkeypatch, 4)
    short = ww.preview(tiny_module(), ROWS, by="part", **COMMON)
    assert short.notes[0].startswith("stability would stop: Scores of")
    assert short.subtasks == many.subtasks


def test_a_batch_holds_no_more_lines_than_its_table_may(monkeypatch):
    model, pairs = tiny_model(dtype=torch.float32), even_pairs(8)
    whole = attribute(model, pairs, NLL, group=by_row).sums
    monkeypatch.setattr(tables, "BATCH_TABLE_BYTES", 3 * LINE)
    assert [len(part.sums) for _, part in scored_batches(model, pairs, NLL, group=by_row)] == [3, 3, 2]
    torch.testing.assert_close(attribute(model, pairs, NLL, group=by_row).sums, whole)


def test_the_table_that_is_saved_is_the_one_that_is_summed_into(tmp_path, monkeypatch):
    places = []
    monkeypatch.setattr("wirework.runtime.resume.SAVE_SECONDS", 0)
    monkeypatch.setattr(
        "wirework.runtime.resume.write_arrays", lambda *args: places.append(args[-1]["sums"].ctypes.data)
    )
    scored = attribute(
        tiny_model(), even_pairs(4), NLL, Runtime(batch_tokens=1, resume=Resume.of(tmp_path / "state", {}))
    )
    assert len(places) >= 4
    assert set(places) == {scored.sums.data_ptr()}


def test_a_stop_in_the_middle_of_adding_a_batch_never_counts_that_batch_twice(tmp_path, monkeypatch):
    model, pairs, resume = tiny_model(), even_pairs(6), Resume.of(tmp_path / "state", {})
    cat = torch.cat

    def stop_once_the_third_is_added(tensors, *args, **keywords):
        if [tuple(tensor.shape) for tensor in tensors] == [(2,), (1,)]:  # its loss is about to join the others
            raise KeyboardInterrupt
        return cat(tensors, *args, **keywords)

    with monkeypatch.context() as patched, pytest.raises(KeyboardInterrupt):
        patched.setattr(torch, "cat", stop_once_the_third_is_added)
        attribute(model, pairs, NLL, Runtime(batch_tokens=1, resume=resume))
    torch.testing.assert_close(
        attribute(model, pairs, NLL, Runtime(resume=resume)).sums, attribute(model, pairs, NLL).sums
    )


@pytest.mark.parametrize("kernel", ["spearman", "cosine", "overlap"])
def test_the_error_bars_take_the_memory_that_is_estimated(kernel):
    pairs, edges = [Pair((), (), subtask=str(row // 8), chunk=row // 4) for row in range(128)], 100_000
    sums = np.random.default_rng(0).normal(size=(32, edges)).astype(np.float32)
    tracemalloc.start()
    try:
        estimate(sums, Blocks.of(pairs), choose_kernel(kernel), 0, permute=False)
        peak = sums.nbytes + tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 0.75 < peak / stability_bytes(pairs, edges) <= 1


def test_scores_by_position_run_from_the_first_token_to_the_last_and_average_over_rows():
    module, rows = tiny_module(), [{"prompt": f"ab{n}+", "answer": "x", "counterfactual": "abz+"} for n in range(4)]
    found = ww.attribute(module, rows, per="position", **COMMON)
    assert list(found.groups) == [-5, -4, -3, -2, -1]
    assert found.scores.any(1).tolist() == [False, False, False, True, True]
    np.testing.assert_allclose(found.scores.sum(0), ww.attribute(module, rows, **COMMON).scores[0], atol=1e-6)


def test_the_early_count_reads_the_base_that_was_named_for_an_adapter(tiny_folder, tmp_path):
    adapter = get_peft_model(tiny_module(), LoraConfig(r=2, target_modules=["c_attn"], fan_in_fan_out=True))
    adapter.peft_config["default"].base_model_name_or_path = str(tmp_path / "gone")
    adapter.save_pretrained(tmp_path / "adapter", save_embedding_layers=False)
    assert ww.attribute(tmp_path / "adapter", ROWS, base=tiny_folder).scores.any()
    assert ww.stability(tmp_path / "adapter", ROWS, by="part", base=tiny_folder).circuit.scores.any()
