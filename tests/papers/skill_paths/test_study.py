import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
import torch
from tiny import byte_tokenizer, save_tiny, tiny_module

import wirework as ww
from wirework.cli.main import main
from wirework.data.tokens import Encoder
from wirework.model.load import load_model
from wirework.papers.skill_paths import backgrounds, pruning, screening
from wirework.papers.skill_paths.job_cache import JobCache
from wirework.papers.skill_paths.removal import run_with
from wirework.papers.skill_paths.samples import Sample
from wirework.papers.skill_paths.skills import SKILLS
from wirework.papers.skill_paths.texts import paired, self_pairs

TOKENIZER = byte_tokenizer()
QUICK = {"limit": 10, "held_out": 0, "null": False, "share": 0.3, "method": "eap", "progress": False}
WORDS = [f"{a}{b}{c}" for a in "abcdef" for b in "ghijk" for c in "lmno"]
ROWS = [{"original": f"{word} {word[0]}", "background": word[::-1]} for word in WORDS]


def plain(module, text):
    with torch.no_grad():
        return module(torch.tensor([text])).logits[0, -1].log_softmax(-1)


def ids(text):
    return (0, *TOKENIZER(text, add_special_tokens=False)["input_ids"])


@pytest.fixture(scope="module")
def cache():
    return JobCache(load_model(tiny_module(), TOKENIZER), Encoder(TOKENIZER))


def test_a_groups_circuit_is_what_find_gives_for_the_models_own_predictions(cache):
    pairs = paired(cache, [ids(word) for word in WORDS[::12]])
    pruned = pruning.prune(cache, pruning.Pruner.of("eap-ig", share=0.2), "", [pairs])
    scores = 0
    for pair in pairs:
        top = int(plain(cache.model.module, pair.prompt).argmax())
        row = {"prompt": TOKENIZER.decode(pair.prompt[1:]), "counterfactual": TOKENIZER.decode(pair.other[1:])}
        found = ww.find(
            cache.model.module,
            [{**row, "answer": "."}],
            method="eap-ig",
            metric=lambda logits, *_, top=top: -logits[0].log_softmax(-1)[top],
            tokenizer=TOKENIZER,
        )
        scores += found.scores / len(pairs)
    assert pruned.scores == pytest.approx(scores, abs=1e-5)
    assert set(pruned.kept[0]) == set(np.argsort(-np.abs(scores))[: round(0.2 * len(scores))])


def test_every_token_of_a_text_has_a_counterfactual_though_lengths_differ(cache):
    texts = [ids(word * (1 + number % 4)) for number, word in enumerate(WORDS[::12])]
    for pair in paired(cache, texts):
        assert len(pair.other) >= len(pair.prompt) and pair.other.count(0) == 1
        assert any(pair.other[1 - len(text) :] == text[1:] for text in texts if text != pair.prompt)


def test_self_texts_that_are_all_one_token_still_have_counterfactuals(cache):
    pairs = self_pairs(cache, [ids(f"{word}:") for word in WORDS[:10]])
    assert {pair.prompt for pair in pairs} == {ids(":")}
    assert all(len(pair.other) == 2 and pair.other != pair.prompt for pair in pairs)


def test_an_edge_with_no_score_is_never_kept():
    module = tiny_module()
    module.transformer.h[0].mlp.c_proj.weight.data.zero_()
    result = ww.skills(module, {"mine": ROWS}, tokenizer=TOKENIZER, **QUICK | {"share": 1})
    names = {result["mine"].graph.edge_name(edge) for edge in result["mine"].common}
    assert "m1->logits" in names and not any("m0" in name for name in names)


def test_removing_nothing_leaves_the_model_and_removing_all_gives_the_counterfactual(cache):
    texts, module = [ids(word) for word in WORDS[::6]], cache.model.module
    everything = np.ones(cache.model.graph.size, bool)
    left = run_with(cache, "", texts, lambda _: {"all": everything, "none": ~everything}, tokens=[5, 9])
    assert left["all"].summary() == pytest.approx({"accuracy": 1, "kl": 0}, abs=1e-6)
    others = {pair.prompt: pair.other for group in (texts[:10], texts[10:]) for pair in paired(cache, group)}
    own, other = (torch.stack([plain(module, text) for text in x]) for x in (texts, map(others.get, texts)))
    assert left["none"].kl == pytest.approx((own.exp() * (own - other)).sum(1).numpy(), abs=1e-4)
    assert left["none"].same.tolist() == (own.argmax(1) == other.argmax(1)).tolist()
    assert left["none"].log_probs == pytest.approx(other[:, [5, 9]].numpy(), abs=1e-4)


def test_the_other_backgrounds_continue_the_text_or_reorder_it(cache):
    stem = ids("abc")
    first, second = plain(cache.model.module, stem).topk(2).indices.tolist()
    samples = [Sample((*stem, first), stem), Sample((*stem, second), stem)]
    assert backgrounds.continued(cache, samples) == [(*stem, second), (*stem, first)]
    (shuffled,) = backgrounds.shuffled(cache, [Sample(ids("ab"), stem)])
    assert shuffled == ids("ba")


def test_the_listed_effects_follow_from_the_kept_circuit_files(studied):
    result, _, out = studied
    listed = json.loads((out / "skills.json").read_text())["skills"]["induction"]
    kept = [[{edge.name for edge in ww.load(out / f).edges()} for f in files] for files in listed["files"].values()]
    assert len(listed["paths"]) == len(result["induction"].paths()) > 20
    for path in listed["paths"]:
        whole = np.array([[own >= set(path["edges"]) for own in text] for text in kept])
        assert path["effect"] == (whole[0] & ~whole[1] & ~whole[2]).mean() > 0.4


def test_the_null_shares_no_sample_with_the_originals(studied):
    result, _, out = studied
    files = result.null["induction"].about["files"]
    own, others = ({x for f in files[text] for x in ww.load(out / f).extras["seen"]} for text in list(files)[:2])
    assert len(own) == len(others) == 20 and not own & others


def test_validation_removes_each_skills_paths_beside_controls_of_their_size(studied):
    result, _, _ = studied
    own, skill = result.validation["induction"], result["induction"]
    assert list(own["skills"]) == ["previous-token", "induction"] and list(own["random_paths"]) == ["50", "500"]
    assert own["skills"]["induction"] == own["whole"]["paths"]
    minimal = own["minimal"]
    assert minimal["paths"]["edges"] == minimal["as_strong"]["edges"] == len(skill.minimal.union)
    assert minimal["from_model"]["kl"] > 0 and minimal["ordinary"]["kl"] > 0
    for point in own["sweep"]:
        assert point["path_count"] == len(result.at(point["threshold"])["induction"].paths())
    assert {len(points) for points in own["outputs"]["tsne"].values()} == {10}
    for case in own["case"].values():
        assert case["top"][0][1] == pytest.approx(plain(tiny_module(), ids(case["text"])).max().exp().item(), abs=1e-5)


def test_a_new_threshold_prunes_nothing_and_equals_the_stored_result_at_it(studied, tiny_folder, tmp_path):
    result, arguments, out = studied
    assert ww.load(out).to_json() == result.to_json()
    copy = shutil.copytree(out, tmp_path / "run")
    circuits = {file: file.stat().st_mtime_ns for file in copy.glob("circuits/*")}
    changed = arguments | {"threshold": 0.7, "length": 2}
    again = ww.skills(tiny_folder, ["previous-token", "induction"], out=copy, **changed)
    assert circuits == {file: file.stat().st_mtime_ns for file in copy.glob("circuits/*")} != {}
    assert again.to_json()["skills"] == result.at(0.7, 2).to_json()["skills"] != result.to_json()["skills"]
    with pytest.raises(ww.InputError, match="seed was 0, now 1"):
        ww.skills(tiny_folder, ["previous-token", "induction"], out=copy, seed=1, **arguments)


def test_only_samples_that_the_model_gets_right_are_used_and_wrong_ones_are_looked_into(tmp_path):
    module, rows = tiny_module(), []
    module.transformer.wte.weight.data[~np.isin(range(257), ids("abcdefghijklmno.,;!?"))] = 0
    module.transformer.wte.weight.data[list(ids(".,;!?")[1:])] *= 5
    for row in ROWS:
        said = TOKENIZER.decode(plain(module, ids(row["original"])).argmax())
        if said in ".,;!?":
            rows.append({**row, "answer": said if len(rows) % 2 else "%"})
    with pytest.warns(ww.WireworkWarning, match="too few are left for the null"):
        changes = {"held_out": 10, "limit": 100, "null": True}
        result = ww.skills(module, {"mine": rows}, tokenizer=TOKENIZER, out=tmp_path, **QUICK | changes)
    about, wrong = result["mine"].about, {row["original"] for row in rows[::2]}
    assert (about["tried"], about["accuracy"]) == (len(rows), len(rows) // 2 / len(rows))
    seen = {x for file in about["files"]["original"] for x in ww.load(tmp_path / file).extras["seen"]}
    assert len(seen) == about["samples"] and seen <= {
        ww.data.example.Example(x["original"], ()).mark for x in rows[1::2]
    }
    assert [(x["text"] in wrong, x["right"]) for x in result.findings["diagnosis"]] == [(1, 0)] * 3 + [(0, 1)] * 3


@pytest.mark.parametrize(
    ("method", "graph"),
    [
        ("acdc:threshold=0.001", "heads"),
        ("edge-pruning:steps=2", "heads"),
        ("discogp:steps=2", "heads"),
        ("scrubbing", "heads"),
        ("eap-ig:faithfulness=0.8", "heads"),
        ("eap-ig", "gated"),
        ("acdc:threshold=0.001", "paper"),
    ],
)
def test_any_method_serves_on_any_graph(tmp_path, method, graph):
    rows = [{"original": f"{word}:", "background": f"{word[1:]};"} for word in WORDS]
    module, options = tiny_module(num_attention_heads=2), QUICK | {"method": method, "graph": graph}
    result = ww.skills(module, {"mine": rows}, tokenizer=TOKENIZER, **options)
    assert result["mine"].graph.kind == graph
    assert 0 < len(result["mine"].common) < result["mine"].graph.size


def test_a_head_that_training_silences_takes_its_paths_with_it(tiny_folder, tmp_path):
    first = ww.skills(tiny_folder, "previous-token", **QUICK)["previous-token"]
    head = next(edge[:5] for path in first.paths(minimal=True) for edge in path.edges if edge.startswith("a"))
    module = tiny_module()
    module.transformer.h[int(head[1])].attn.c_proj.weight.data[4 * int(head[4]) :][:4] = 0
    module.save_pretrained(tmp_path / "checkpoint-10")
    tiny_module().save_pretrained(tmp_path / "checkpoint-9")
    result = ww.skills(tiny_folder, "previous-token", checkpoints=tmp_path, base=tiny_folder, **QUICK)
    points = result.to_json()["checkpoints"]
    assert [point["step"] for point in points] == [0, 9, 10]
    _, same, changed = (point["skills"]["previous-token"] for point in points)
    assert same["gained"] == same["lost"] == [] and same["accuracy"] == first.about["accuracy"]
    through = {path.edges for path in first.paths(minimal=True) if head in "".join(path.edges)}
    assert through <= {tuple(path["edges"]) for path in changed["lost"]}
    assert "checkpoints" in ww.figures(result)
    with pytest.raises(ww.InputError, match="is no checkpoint of"):
        ww.skills(tiny_folder, "previous-token", checkpoints=save_tiny(tmp_path / "x", num_hidden_layers=3), **QUICK)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["inducton"], "Did you mean 'induction'?"),
        (["induction=absent.txt"], "absent.txt: no such file"),
        (["induction", "induction"], "named twice"),
        (["induction", "--limit", "15"], "--limit cannot be 15"),
        (["induction", "--threshold", "1"], "from 0 to below 1"),
        (["induction", "--length", "0"], "from 1 to 12"),
        (["induction", "--share", "0"], "above 0"),
        (["induction", "--mix", "induction"], "--mix takes"),
        (["induction", "--background", "blank"], "Unknown background"),
        (["induction", "--method", "acdc:threshold=low"], "threshold should be a number"),
        (["induction", "--method", "acdc:steps=3"], "acdc does not take steps"),
        (["induction", "--columns", "anwser=gold"], "Did you mean 'answer'?"),
        (["induction", "--builds-on", "induction=icl"], "--builds-on takes"),
        (["induction", "--base", "x"], "--checkpoint"),
    ],
)
def test_what_cannot_be_done_exits_2_with_the_cause(tiny_folder, tmp_path, capsys, arguments, message):
    with pytest.raises(SystemExit) as stop:
        main(["skills", str(tiny_folder), *arguments, "--out", str(tmp_path / "run")])
    assert stop.value.code == 2 and message in capsys.readouterr().err


def test_induction_leaves_out_what_the_model_would_say_anyway(cache, monkeypatch):
    samples = [Sample(ids(f"{word}1"), ids(f"{word}2"), ((n % 4,),)) for n, word in enumerate(WORDS)]
    # Answer 0 is never given, answer 1 only after the original, and the others after either text.
    monkeypatch.setattr(
        screening, "successes", lambda _, own: [x.answers[0][0] > (x.original == x.background) for x in own]
    )
    pool = screening.Candidates("induction", SKILLS["induction"], "rows", samples)
    drawn = screening.screen(cache, pool, screening.SampleCounts(30, 0, False), [])
    assert drawn.samples == samples[1::4] and drawn.about["accuracy"] == 0.75


def test_a_weak_setting_is_said_to_be_one(tiny_folder):
    notes = " ".join(ww.skills(tiny_folder, {"mine": ROWS}, graph="paper", **QUICK).notes)
    assert 'Use method="refine"' in notes and "with under 50 samples, paths may well be chance" in notes


def test_with_no_path_to_remove_no_output_moves(tiny_folder):
    result = ww.skills(tiny_folder, {"mine": ROWS}, **QUICK | {"held_out": 10, "share": 1})
    assert not result["mine"].paths() and result.validation["mine"]["outputs"]["nearest"]["original"] == 1


def test_a_skill_that_the_model_lacks_is_refused_and_the_advice_works_in_the_same_folder(tiny_folder, tmp_path):
    with pytest.raises(ww.InputError, match=r"on 0 of 200 samples, so it seems to lack it.*keep_wrong=True"):
        ww.skills(tiny_folder, "induction", out=tmp_path, **QUICK)
    assert ww.skills(tiny_folder, "induction", out=tmp_path, keep_wrong=True, **QUICK)["induction"].paths()


def test_a_killed_run_is_finished_by_two_processes_and_equals_one_process(tiny_folder, tmp_path):
    out, options = tmp_path / "run", {"limit": 70, "held_out": 10, "share": 0.3, "threshold": 0.4}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    command = [sys.executable, "-c", "from wirework.cli.main import main; main()", "skills", str(tiny_folder)]
    command += ["previous-token", *flags, "--no-null", "--json", "--device=cpu", "--out", str(out)]
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as first:
        while first.poll() is None and len(list(out.glob("circuits/*.circuit"))) < 2:
            time.sleep(0.005)
        first.kill()
    assert first.returncode == -signal.SIGKILL
    with pytest.raises(ww.InputError, match="has not finished"):
        ww.load(out)
    done = {file: file.stat().st_mtime_ns for file in out.glob("circuits/*.circuit")}

    with socket.create_server(("127.0.0.1", 0)) as free:
        meeting = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "GLOO_SOCKET_IFNAME": "lo"}
    shared = {**os.environ, **meeting, "WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    processes = [
        subprocess.Popen(command, env={**shared, "RANK": rank, "LOCAL_RANK": rank}, stdout=subprocess.PIPE)
        for rank in "01"
    ]
    try:
        alone = ww.skills(tiny_folder, "previous-token", null=False, progress=False, **options).to_json()
        printed = [process.communicate(timeout=180)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    assert [process.returncode for process in processes] == [0, 0] and not printed[1].strip()
    together = json.loads(printed[0])
    assert together["skills"] == alone["skills"] and together["skills"]["previous-token"]["paths"]
    mine, theirs = (x["validation"]["previous-token"]["whole"]["paths"] for x in (alone, together))
    assert mine == pytest.approx(theirs, abs=1e-5)
    assert done == {file: file.stat().st_mtime_ns for file in done}
    assert (out / "report.html").exists()


def test_a_run_stored_in_format_1_opens_and_a_damaged_one_is_refused(tmp_path):
    stored = Path(__file__).parents[2] / "stored" / "skills-1"
    result = ww.load(stored)
    assert [list(path.edges) for path in result["previous-token"].paths(3)] == [
        ["input->a0.h3<k>"],
        ["a0.h2->a1.h2<v>"],
        ["a0.h0->logits"],
    ]
    assert "Removing paths" in ww.report(result, out=tmp_path / "page.html").read_text()
    file = shutil.copytree(stored, tmp_path / "run") / "skills.safetensors"
    file.write_bytes(file.read_bytes().replace(b'\\"layers\\": 2', b'\\"layers\\": 3'))
    with pytest.raises(ww.InputError, match="is damaged"):
        ww.load(file.parent)


def test_on_gpt2_the_previous_token_head_feeds_the_keys_of_the_induction_heads(gpt2):
    options = {"limit": 30, "held_out": 0, "null": False, "method": "eap"}
    result = ww.skills(gpt2.module, ["previous-token", "induction"], **options)
    assert "a4.h11" in result["previous-token"].circuit(minimal=True).nodes()
    edges = {edge for path in result["induction"].paths(minimal=True) for edge in path.edges}
    assert len(edges & {f"a4.h11->{head}<k>" for head in ("a5.h1", "a5.h5", "a6.h9", "a7.h2")}) >= 3
