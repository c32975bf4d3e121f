from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tiny import byte_tokenizer
from tuned import change_of, save_pair

from wirework.assistant.repair import distilling, least_squares
from wirework.assistant.repair.problem import Trial
from wirework.data.tokens import Pair
from wirework.model.language_model import LanguageModel
from wirework.model.load import load_language_model, load_model
from wirework.runtime.runtime import Runtime


def rows(seed, low, high):
    random = np.random.default_rng(seed)
    texts = [random.integers(low, high, random.integers(4, 9)).tolist() for _ in range(12)]
    return [Pair((7, 7, *text[:-2]), (tuple(text[-2:]),)) for text in texts]


@pytest.mark.parametrize("load", [load_language_model, load_model], ids=["padded", "packed"])
@pytest.mark.parametrize("kind", ["lora", "full"])
@pytest.mark.parametrize("held", ["one input", "all"])
def test_each_matrix_is_the_least_squares_answer_on_the_inputs_that_it_gets(tmp_path, monkeypatch, kind, load, held):
    """Fitted alone, it gets them from the repaired layers. Fitted with all others, from the fine-tune and the base."""
    if held == "one input":
        monkeypatch.setattr(least_squares, "HELD_BYTES", 0)
        monkeypatch.setattr(least_squares, "OF_WEIGHTS", 0)
    save_pair(tmp_path, kind)
    change = change_of(tmp_path)
    part = next(part for part in change.parts if part.name.endswith("1.mlp.down_proj"))

    def matrix():
        found = part.layer.get_delta_weight("default") if change.adapter else part.weight - part.before
        return found.detach().T.double().numpy()

    before, task, general = matrix(), rows(0, 1, 30), rows(1, 30, 250)
    least_squares.apply(load(change.module, byte_tokenizer()), change, task, general, 3, Runtime(batch_tokens=40))
    after = matrix()

    def inputs(pairs, share):
        """Row by row, with no padding. A shared token counts once, and the one before the answer 36 times."""
        for one in change.parts if held == "all" else ():
            one.scale(share if one.layer else 1)
        seen, found = [], []
        with part.layer.register_forward_pre_hook(lambda _, x: seen.append(x[0][0])), torch.no_grad():
            for number, pair in enumerate(pairs):
                change.module(torch.tensor([pair.prompt + pair.answers[0][:-1]]))
                found += [*seen[-1][2 if number else 0 :], *[seen[-1][len(pair.prompt) - 1]] * 35]
        return torch.stack(found).double().numpy() / len(found) ** 0.5

    on_task, elsewhere = inputs(task, 1), inputs(general, 0)
    ridge = least_squares.RIDGE * np.sort((on_task**2).sum(0))[(len(before) - 1) // 2]
    design = np.vstack([on_task, 3**0.5 * elsewhere, ridge**0.5 * np.eye(len(before))])
    target = np.vstack([on_task @ before, np.zeros((len(design) - len(on_task), before.shape[1]))])
    wanted = np.linalg.lstsq(design, target)[0]
    assert np.abs(wanted - before).max() > 0.01
    np.testing.assert_allclose(after, wanted, atol=1e-5)


def test_layers_that_are_fitted_do_not_run_again_if_their_output_can_be_kept(tmp_path, monkeypatch):
    save_pair(tmp_path, "lora")
    monkeypatch.setattr(least_squares, "_groups", lambda _, inputs: [[one] for one in inputs])

    def fitted(room):
        change, runs = change_of(tmp_path), []
        model = load_model(change.module, byte_tokenizer())
        model.layers[0].mlp.module.register_forward_hook(lambda *_: runs.append(1))
        monkeypatch.setattr(least_squares, "_most_bytes", lambda _: room)
        least_squares.apply(model, change, rows(0, 1, 30), rows(1, 30, 250), 3, Runtime(batch_tokens=40))
        return torch.cat([part.down.flatten() for part in change.parts]), len(runs)

    (plain, most), (partly, some), (short, fewest) = map(fitted, (0, 10_000, 1e9))
    assert fewest < some < most and torch.equal(plain, short) and torch.equal(plain, partly)


def test_lora_on_the_embedding_is_undone_so_that_the_task_is_not_tied_to_the_words_of_its_rows(tmp_path):
    save_pair(tmp_path, "embedding-biases")
    change = change_of(tmp_path)
    table, tokens = change.module.get_input_embeddings(), torch.arange(257)
    assert not torch.equal(table(tokens), table.base_layer(tokens))
    least_squares.apply(LanguageModel(change.module, byte_tokenizer(), ""), change, rows(0, 1, 30), rows(1, 30, 250), 3)
    assert torch.equal(table(tokens), table.base_layer(tokens))


@pytest.mark.parametrize(
    ("tokens", "score", "tried"), [(30, 0.5, [4, 0.25]), (30, 0.85, [4]), (2, 0.5, [4])], ids=["lost", "close", "short"]
)
def test_a_gentler_fit_follows_one_that_loses_much_of_a_task_with_long_answers(tokens, score, tried):
    trials = [Trial("base", 0, 0, 0, 0, 2, False), Trial("fine-tune", 1, 1, 1, 0.9, 0.1, True)]

    def attempt(name, strength, apply, keep):
        trials.append(Trial(name, strength, 0.1, 1, score, 0.3, False))
        return trials[-1]

    pairs = [Pair((1,), ((2,) * tokens,))]
    lesson = SimpleNamespace(of_base=SimpleNamespace(pairs=pairs), tone=(), is_near=False)
    backend = SimpleNamespace(encoder=SimpleNamespace(max_tokens=99))
    known = {"task": SimpleNamespace(pairs=pairs), "lessons": [lesson] * 8, "backend": backend, "trials": trials}
    least_squares.search(SimpleNamespace(**known, attempt=attempt, model=None, change=None, runtime=None))
    assert [one.strength for one in trials[2:]] == tried


def test_distilling_goes_on_from_the_gentler_fit_though_it_has_more_damage(monkeypatch):
    tuned, starts = Trial("fine-tune", 1, 1, 1, 1, 0, True), []
    fits = [Trial("formula", 4, 0.02, 1, 0.4, 1, False), Trial("formula", 0.25, 0.2, 1, 0.9, 0.1, False)]
    monkeypatch.setattr(distilling, "_round", lambda problem, start, *_: starts.append(start))

    def attempt(name, number, apply, keep):
        apply()
        return tuned

    distilling.search(SimpleNamespace(trials=[tuned, tuned, *fits], attempt=attempt, is_repaired=True, to_borrow=[]))
    assert starts == fits[1:]
