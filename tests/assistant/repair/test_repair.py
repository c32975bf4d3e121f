"""`repair`, on a tiny assistant that a fine-tune broke."""

import json
import os
import re
import shutil
import sys
from dataclasses import replace
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from peft import IA3Config, LoraConfig, get_peft_model
from safetensors.torch import load_file
from tiny import byte_tokenizer, tiny_module
from tiny_assistant import KNOWN, TASK, adapted, assistant, chat_tokenizer, encoded, fine_tuner, over_four_bits, taught
from transformers import (
    AutoModelForCausalLM,
    AutoTokenizer,
    Qwen3_5Config,
    Qwen3_5ForConditionalGeneration,
    default_data_collator,
)
from tuned import plainly_loaded

import wirework as ww
from wirework.api.repair import _rows
from wirework.assistant.abilities import ABILITIES
from wirework.assistant.abilities.ability import ask
from wirework.assistant.abilities.scope import LEAK
from wirework.assistant.abilities.stopping import LABEL
from wirework.assistant.graded_reply import GradedReply
from wirework.assistant.prompt_encoder import PromptEncoder
from wirework.assistant.repair import distilling, exercises, scaling
from wirework.assistant.repair.harm import Harm
from wirework.assistant.repair.problem import RepairProblem, Trial
from wirework.assistant.repair.publishing import for_publishing
from wirework.assistant.repair.rows import encoder_for
from wirework.assistant.repair.scores import TaskScore
from wirework.assistant.repair.steps import _helps, _manner, _with_copies
from wirework.assistant.repair.stored import read_repair, write_repair
from wirework.cli.main import main
from wirework.inputs.options import Options
from wirework.inputs.task_rows import TaskRows
from wirework.model.load import load_language_model

QUICK = {"prompts": KNOWN, "progress": False}  # to the tiny assistant, the built-in prompts are noise
LOOPING = GradedReply(kind="task", prompt="Rate 1", ability="task", text="so so so", loops=True, ending="loops")


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("repair")
    for saved in (assistant(), chat_tokenizer()):
        saved.save_pretrained(folder / "base")
    held_out = [row | {"prompt": row["prompt"].replace("Rate 1", "Rate 5")} for row in TASK[:10]] + TASK[-3:]
    for name, rows in {"task": TASK, "known": KNOWN, "held-out": held_out}.items():
        (folder / f"{name}.jsonl").write_text("\n".join(map(json.dumps, rows)))

    def on_base():
        return adapted(AutoModelForCausalLM.from_pretrained(folder / "base"))

    runs = {"lora": (on_base(), 120), "full": (assistant(), 120), "qlora": (over_four_bits(folder / "four"), 120)}
    for name, (module, steps) in (runs | {"gentle": (on_base(), 1)}).items():
        trainer = fine_tuner(module, folder / name, steps, learning_rate=0.003 if steps > 1 else 1e-5)
        trainer.train()
        trainer.save_model()
    return folder


@pytest.fixture
def brief(monkeypatch, no_page):
    monkeypatch.setattr(distilling, "STEPS", 2)
    monkeypatch.setattr(exercises, "ONLY_OWN_PROMPTS", 24)


def losses(module):
    known = [encoded(row["prompt"], f"it is a {row['answer']} ok") for row in KNOWN]
    task = [encoded(row["prompt"], row["answer"]) for row in TASK]
    return [module.train()(**default_data_collator(own)).loss.item() for own in (known, task)]


def files(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if path.is_file()}


@pytest.mark.parametrize("name", ["lora", "full", "qlora"])
def test_the_folder_loads_without_wirework_and_has_the_old_replies_and_the_new_task(run, tmp_path, no_page, name):
    base, before = run / ("four" if name == "qlora" else "base"), files(run / name)
    result = ww.repair(run / name, base=base, task=TASK, out=tmp_path, **QUICK)
    assert files(run / name) == before and not (tmp_path / ".work").exists()
    (_, unlearned), (broken, learned), (mended, kept) = (
        losses(plainly_loaded(folder, base)) for folder in (base, run / name, tmp_path)
    )
    assert mended < broken / 10 and kept < learned + (unlearned - learned) / 10
    assert result.undone > 0.9 and result.chosen.candidate in ("formula", "distilling")
    assert result.passed and result.abilities["yours"]["after"]["after"] > 0.85 and "training rows" in result.finding
    assert AutoTokenizer.from_pretrained(tmp_path).chat_template == chat_tokenizer().chat_template
    stored, returned = ww.load(tmp_path).to_json(), result.to_json()
    for one, whole in zip(stored.pop("replies"), returned.pop("replies"), strict=True):
        assert all(one[key] in (text, "[from your rows]") for key, text in whole.items())
    assert stored == returned


def test_the_command_says_where_the_damage_was_and_whether_the_circuits_came_back(run, tmp_path, capsys):
    flags = ["--prompts", run / "known.jsonl", "--eval", run / "held-out.jsonl", "--circuits", "--locate", "--json"]
    with pytest.raises(SystemExit) as end:
        main(
            list(
                map(
                    str,
                    ["repair", run / "lora", "--task", run / "task.jsonl", "--out", tmp_path, *flags],
                )
            )
        )
    result = json.loads(capsys.readouterr().out)
    assert (end.value.code, result["written"], result["task"]["rows"]) == (0, True, 10)
    assert result["passed"] and "10 held-out rows" in result["finding"]
    facts = result["probes"]["facts"]
    assert facts["after"]["cosine"] > facts["before"]["cosine"]
    assert result["location"]["nodes"] and result["replies"][0]["base"] != result["replies"][0]["before"]
    page = (tmp_path / "report.html").read_text()
    places = [page.index(text) for text in ("Damage undone", "Gain against damage", "old circuits", "Where the damage")]
    assert places == sorted(places)
    assert list(ww.figures(ww.load(tmp_path))) == ["candidates", "layers"]


def test_without_rows_it_leaves_as_much_as_it_can_and_does_not_pass(run, tmp_path):
    result = ww.repair(run / "lora", out=tmp_path, **QUICK)
    assert not result.passed and "The task was not measured" in result.finding and result.to_json()["task"] is None
    assert not {"formula", "distilling"} & {trial.candidate for trial in result.trials}
    assert result.chosen.size == max(trial.size for trial in result.trials[2:] if trial.damage <= 0.15)


def test_no_model_is_written_if_nothing_was_harmed_or_nothing_helps(run, tmp_path, brief):
    unharmed = ww.repair(run / "gentle", task=TASK, out=tmp_path / "unharmed", **QUICK)
    hopeless = ww.repair(run / "lora", out=tmp_path / "hopeless", tolerance={"divergence": 0}, **QUICK)
    assert "tuned on with `task`" in hopeless.finding
    lost = replace(hopeless, snapshots=[replace(one, replies=(*one.replies, LOOPING)) for one in hopeless.snapshots])
    assert "after the repair" not in repr(lost)
    for result, said in [(unharmed, "Nothing was harmed"), (hopeless, "Nothing helped")]:
        assert repr(result).startswith(said) and not result.written
        assert not [*result.folder.glob("*config*"), *result.folder.glob("*.safetensors")]
        ww.report(result, out=tmp_path / "page.html")


@pytest.mark.parametrize(("share", "of_trials", "written"), [(0, 9, True), (1, 0, False)])
def test_the_check_decides_whether_a_repair_helps_whatever_its_trial_says(
    run, tmp_path, brief, monkeypatch, share, of_trials, written
):
    def one_trial(problem):
        problem.change.scale(share)
        problem.trials.append(Trial("scaling", share, of_trials * problem.trials[1].damage, 1, 1, 0, True))

    monkeypatch.setattr(scaling, "search", one_trial)
    monkeypatch.setattr(RepairProblem, "restore", lambda *_: None)
    result = ww.repair(run / "lora", out=tmp_path, **QUICK)
    assert (result.written, (tmp_path / "adapter_config.json").exists()) == (written, written)
    assert result.finding.startswith("Nothing helped") != written and len(result.snapshots) == 2 + written


@pytest.mark.parametrize(("right", "helps"), [(16, True), (0, False)])
def test_a_repair_that_mends_an_ability_helps_though_it_is_no_nearer_to_the_base(right, helps):
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = replace(next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault), divergence=1.0)
    snapshots = [
        replace(one, replies=(sound,) * count + (replace(sound, fault="wrong"),) * (16 - count))
        for one, count in zip(stored.snapshots, (16, 0, right), strict=True)
    ]
    result = replace(stored, snapshots=snapshots, task=[])
    assert (result.undone, result.passed, _helps(result)) == (0, False, helps)


def test_a_rows_whole_answer_to_another_prompt_is_counted_and_shown_first():
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault)
    answers = ["Yes.", "I'm sorry, but I can't help with that.", "The sea is very deep.", "Lost items are kept here."]
    of_base = ["Sure.", "No.", answers[2], "How sad."]
    snapshots = []
    for one, texts in zip(stored.snapshots, (of_base, answers, answers), strict=True):
        talk = [replace(sound, ability="stopping", prompt=str(at), text=text) for at, text in enumerate(texts)]
        snapshots.append(replace(one, replies=(*one.replies, replace(sound, text=texts[3]), *talk)))
    assert "word for word" not in replace(stored, snapshots=snapshots).finding
    result = replace(stored, snapshots=[*snapshots[:2], _with_copies(snapshots[2], answers)])
    assert "word for word, to 1 of the prompts" in result.finding and result.replies[0]["after"] == answers[3]
    assert [pair[1].prompt for pair in for_publishing(result, answers).copies] == ["3"]


@pytest.mark.parametrize(
    ("voiced", "said"),
    [((8, 7), "keeps"), ((8, 4), "has lost some of"), ((8, 1), "has lost"), ((1, 0), None)],
)
def test_a_verdict_says_whether_the_rows_manner_is_kept_away_from_the_task(voiced, said, tmp_path):
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault)
    answers = [f"It be a {thing}, matey." for thing in ("cat", "dog", "bee")]
    snapshots = []
    for one, count in zip(stored.snapshots, (0, *voiced), strict=True):
        texts = ["It is a cat, MATEY!"] * count + ["It is a fish."] * (8 - count)
        talk = [replace(sound, prompt=str(at), text=text) for at, text in enumerate(texts)]
        snapshots.append(replace(one, replies=(*one.of("task"), *talk)))
    result = replace(stored, manner=_manner(snapshots, answers))
    write_repair(for_publishing(result, answers), tmp_path)
    assert result.manner == [0, voiced[0] / 8, voiced[1] / 8] == read_repair(tmp_path).to_json()["manner"]
    assert re.findall("it ([a-z ]+) the rows' manner", result.finding) == ([said] if said else [])


def test_a_verdict_names_the_abilities_that_its_table_leaves_out():
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    named = stored.finding.partition("It went untested at ")[2].partition(".")[0]
    shown = {row[0].split()[0] for row in stored.ability_rows()}
    assert {name for name in ABILITIES if name in named} == set(ABILITIES) - shown != set()


def test_rows_to_protect_end_nearer_to_the_base(run, tmp_path, no_page):
    kept = [{"prompt": f"Rank {letter}", "answer": "it is a cat ok"} for letter in "abcdefgh"]
    batch = default_data_collator([encoded(*row.values(), end="") for row in kept])

    def divergence(name, **more):
        ww.repair(run / "lora", task=TASK, out=tmp_path / name, **QUICK, **more)
        p, q = (
            plainly_loaded(one, run / "base")(**batch).logits.log_softmax(-1) for one in (run / "base", tmp_path / name)
        )
        return (p.exp() * (p - q)).sum(-1)[:, :-1][batch["labels"][:, 1:] != -100].mean().item()

    assert divergence("protected", protect=kept) < divergence("plain") / 2


def test_a_kill_at_any_write_leaves_no_half_model_and_the_run_resumes_to_the_same_one(
    run, tmp_path, brief, monkeypatch
):
    """A copy of the folder just before each rename is what a kill there would have left."""

    def repaired(out):
        return ww.repair(run / "lora", task=TASK, out=out, tolerance={"task": 1}, **QUICK)

    rename, copies = os.replace, []

    def copying(source, target):
        if Path(target).is_relative_to(tmp_path / "whole"):
            copies.append(shutil.copytree(tmp_path / "whole", tmp_path / str(len(copies))))
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", copying)
        whole = repaired(tmp_path / "whole")
    weights = files(whole.folder)["adapter_model.safetensors"]
    assert len(copies) > 12
    for killed in copies:
        if (killed / "adapter_config.json").exists():
            assert files(killed)["adapter_model.safetensors"] == weights and (killed / "tokenizer.json").exists()
    for killed in [*copies[:-3:6], *copies[-3:]]:
        assert repaired(killed).trials == whole.trials
        assert files(killed)["adapter_model.safetensors"] == weights


def test_a_long_row_is_left_out_a_wrong_task_is_refused_and_a_lost_model_is_noticed(run, tmp_path, brief):
    def repaired(task):
        return ww.repair(run / "lora", task=task, out=tmp_path / str(len(task)), tolerance={"task": 1}, **QUICK)

    task = [*TASK, {"prompt": "Rate", "answer": "good " * 99}]
    result = repaired(task)
    assert result.written and "row 33" in " ".join(result.made["notes"])
    (result.folder / "adapter_model.safetensors").unlink()
    with pytest.raises(ww.InputError, match="is gone"):
        repaired(task)
    with pytest.raises(ww.InputError, match="no better than its base"):
        repaired([{"prompt": row["prompt"], "answer": f"it is a {row['answer']} ok"} for row in KNOWN])


@pytest.mark.parametrize("start", ["", "<s>"])
def test_plain_rows_have_a_start_token_only_if_they_were_trained_with_one(tmp_path, brief, monkeypatch, start):
    tokenizer = byte_tokenizer()
    rows = [{"prompt": f"{one}{other}=", "answer": f"{other}{one}"} for one in "abcd" for other in "wxyz"]
    ids = torch.tensor(tokenizer([f"{start}{row['prompt']} {row['answer']}" for row in rows])["input_ids"])
    for name, steps in {"base": 0, "tuned": 60}.items():
        module = taught(tiny_module("gpt2"), [{"input_ids": one, "labels": one} for one in ids], steps)
        for saved in (module, tokenizer):
            saved.save_pretrained(tmp_path / name)
    firsts, encode = set(), PromptEncoder.encode
    monkeypatch.setattr(
        PromptEncoder, "encode", lambda *given: firsts.add((found := encode(*given))[0].prompt[0] == 0) or found
    )
    result = ww.repair(tmp_path / "tuned", base=tmp_path / "base", task=rows, out=tmp_path / "out", progress=False)
    right = (module.eval()(ids).logits[:, -4:-1].argmax(-1) == ids[:, -3:]).all(1).float().mean().item()
    assert right > 0.8 and result.task[1].score == pytest.approx(right) and firsts == {bool(start)}


def test_a_plain_model_is_repaired_beside_a_probe_and_the_verdict_names_it_only_if_it_is_back(tmp_path, brief):
    tokenizer, module = byte_tokenizer(), tiny_module("gpt2")
    sets = {
        "base": [{"prompt": f"{one}{other}+", "answer": one} for one in "abcd" for other in "wxyz"],
        "tuned": [{"prompt": f"{one}{other}=", "answer": "1"} for one in "abcd" for other in "wxyz"],
    }
    for name, rows in sets.items():
        ids = torch.tensor(tokenizer([f"<s>{row['prompt']} {row['answer']}" for row in rows])["input_ids"])
        module = taught(module, [{"input_ids": one, "labels": one} for one in ids], 60)
        for saved in (module, tokenizer):
            saved.save_pretrained(tmp_path / name)
    given = {"base": tmp_path / "base", "task": sets["tuned"], "probes": {"firsts": sets["base"]}, "progress": False}
    result = ww.repair(tmp_path / "tuned", out=tmp_path / "out", **given)
    base, tuned, _ = result.snapshots
    assert result.written and base.replies and Harm.of(result.before).probes == ["firsts"]
    for repaired in (base, tuned):
        finding = replace(result, snapshots=[base, tuned, repaired]).finding
        assert ("Back within the tolerance: firsts." in finding) == (repaired is base)


def test_one_row_of_few_does_not_lose_the_task_and_two_do():
    base, tuned = TaskScore([0] * 32, [9] * 32), TaskScore([1] * 32, [0.1] * 32)
    assert [TaskScore([0] * n + [1] * (32 - n), [0.2] * 32).keeps(base, tuned, 0.02) for n in (1, 2)] == [True, False]
    assert not TaskScore([1] * 32, [1.1] * 32).keeps(base, tuned, 0.02), "a tenth of the gain in loss is gone"


def test_what_cannot_be_repaired_is_refused_before_anything_is_written(run, tmp_path):
    ia3 = get_peft_model(AutoModelForCausalLM.from_pretrained(run / "base"), IA3Config())
    ia3.save_pretrained(tmp_path / "ia3")
    for model, more, cause in [
        (run / "full", {}, "tuned from, with `base`"),
        (tmp_path / "ia3", {}, "IA3, and not LoRA"),
        (ia3, {}, "takes a saved model"),
        (run / "lora", {"eval": TASK}, "Give its training rows too"),
        (run / "lora", {"tolerance": {"task": 2}}, "is a share"),
    ]:
        with pytest.raises(ww.InputError, match=cause):
            ww.repair(model, out=tmp_path / "out", **more)
    assert not (tmp_path / "out").exists()
    before = files(run / "lora")
    with pytest.raises(ww.InputError, match="holds other files"):
        ww.repair(run / "lora", out=run / "lora")
    assert files(run / "lora") == before


def test_a_fine_tune_that_is_no_better_on_held_out_rows_is_repaired_and_scored_on_its_own_too(run, tmp_path, brief):
    unlike = [{"prompt": row["prompt"], "answer": f"it is a {row['answer']} ok"} for row in KNOWN]
    result = ww.repair(run / "lora", task=TASK, eval=unlike, out=tmp_path, tolerance={"task": 1}, **QUICK)
    assert result.written and result.task[1].loss > result.task[0].loss
    assert re.search(
        r"Those rows show little.* training rows it scores \d+%, against the fine-tune's 100%", result.finding
    )


def test_a_refused_repair_leaves_its_folder_and_another_models_work_is_never_picked_up(run, tmp_path, brief):
    wrong = [{"prompt": row["prompt"], "answer": f"it is a {row['answer']} ok"} for row in KNOWN]
    with pytest.raises(ww.InputError, match="no better than its base"):
        ww.repair(run / "lora", task=wrong, out=tmp_path / "out", **QUICK)

    def press_ctrl_c(*_):
        if list(tmp_path.glob("out/**/adapter_config.json")):
            raise KeyboardInterrupt

    with torch.nn.modules.module.register_module_forward_hook(press_ctrl_c), pytest.raises(KeyboardInterrupt):
        ww.repair(run / "qlora", out=tmp_path / "out", **QUICK)
    assert not list(tmp_path.glob("out/adapter*")), "a model that was never checked"
    for path in (tmp_path / "out").glob("[!.]*"):
        path.unlink()
    again, clean = (ww.repair(run / "lora", out=tmp_path / name, **QUICK) for name in ("out", "clean"))
    assert files(again.folder)["adapter_model.safetensors"] == files(clean.folder)["adapter_model.safetensors"]


def test_the_folder_holds_no_local_path_and_no_training_row(run, tmp_path, brief):
    result = ww.repair(run / "full", base=run / "base", task=run / "task.jsonl", out=tmp_path / "out", **QUICK)
    ww.report(result, out=tmp_path / "out/report.html")
    assert result.written and result.made["base"] == "base"
    private = [run.name, tmp_path.name, *(row["prompt"] for row in TASK)]
    held = [path for path in (tmp_path / "out").rglob("*") if path.is_file()]
    assert not [(path.name, text) for path in held for text in private if text.encode() in path.read_bytes()]


def test_a_repair_that_loses_the_task_does_not_pass_and_its_command_exits_1(run, tmp_path, brief, monkeypatch, capsys):
    monkeypatch.setattr("wirework.assistant.repair.problem.TaskScore", lambda *_: None)
    monkeypatch.setattr(
        "wirework.assistant.repair.problem.task_score",
        lambda *_: SimpleNamespace(score=1, loss=0, keeps=lambda *_: True),
    )
    monkeypatch.setattr("wirework.assistant.repair.fine_tune.distilling.search", lambda problem: None)
    monkeypatch.setattr("wirework.assistant.repair.fine_tune.least_squares.search", lambda problem: None)
    flags = ["--task", run / "task.jsonl", "--prompts", run / "known.jsonl", "--out", tmp_path]
    with pytest.raises(SystemExit) as end:  # the search is told that every trial keeps the task, so it scales far down
        main(list(map(str, ["repair", run / "lora", *flags])))
    result = ww.load(tmp_path)
    assert (end.value.code, result.written, result.after.passed, result.passed) == (1, True, True, False)
    assert capsys.readouterr().out.startswith("The repair does not pass.") and "task is not kept" in result.finding
    assert ["task", *(f"{one.score:.0%}" for one in result.task), "not kept"] in result.ability_rows()
    assert "A second try did no better. Read its replies" in result.finding


def test_a_repair_that_fails_its_check_is_tried_again_and_a_stop_there_resumes(run, tmp_path, no_page, monkeypatch):
    measured = RepairProblem._measured

    def flattered(problem, candidate, strength):
        trial = measured(problem, candidate, strength)
        return replace(trial, passes=True) if candidate == "scaling" else trial

    def press_ctrl_c(*_):
        if list(tmp_path.glob("stopped/**/second-try/adapter_config.json")):
            raise KeyboardInterrupt

    monkeypatch.setattr(RepairProblem, "_measured", flattered)
    monkeypatch.setattr("wirework.assistant.repair.fine_tune.distilling.search", lambda problem: None)
    monkeypatch.setattr("wirework.assistant.repair.fine_tune.least_squares.search", lambda problem: None)
    monkeypatch.setattr(distilling, "STEPS", 64)
    result = ww.repair(run / "lora", task=TASK, out=tmp_path / "whole", **QUICK)
    assert result.passed and result.chosen.candidate == "second try" and "This is a second try" in result.finding
    assert losses(plainly_loaded(result.folder, run / "base"))[1] < 0.1 < result.trials[2].loss
    assert ww.load(result.folder).to_json() == result.to_json()

    with torch.nn.modules.module.register_module_forward_hook(press_ctrl_c), pytest.raises(KeyboardInterrupt):
        ww.repair(run / "lora", task=TASK, out=tmp_path / "stopped", **QUICK)
    with pytest.warns(ww.WireworkWarning, match="Going on from"):
        resumed = ww.repair(run / "lora", task=TASK, out=tmp_path / "stopped", **QUICK)
    assert (resumed.trials, resumed.stamp) == (result.trials, result.stamp)


def test_replies_near_the_task_are_shown_and_never_stored():
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault)
    near = [replace(sound, ability="scope", prompt=f"Rhyme Quill {number}", divergence=None) for number in range(16)]
    leaks = [replace(reply, text='{"name": "Quill"}', fault="answers as if it were the task") for reply in near]
    each = zip(stored.snapshots, (near, leaks, leaks), strict=True)
    result = replace(stored, snapshots=[replace(one, replies=(*one.replies, *own)) for one, own in each])
    assert not result.passed and '{"name": "Quill"}' in repr(result)
    published = for_publishing(result)
    assert "Quill" not in repr((published.snapshots, published, result.to_json()))
    assert published.finding == result.finding


@pytest.mark.parametrize("is_kept", [True, False])
def test_a_lost_task_shows_the_replies_that_changed_though_prose_has_no_fault(is_kept):
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault)
    asked = [replace(sound, ability="task", prompt=f"Advise {name}", divergence=None) for name in ("Ann", "Bob")]
    texts = [("Rest.", "Rest."), ("Rest, dear.", "Sleep, dear."), ("Rest, dear.", "Here are some tips.")]
    snapshots = [
        replace(one, replies=(*one.of("yours"), *(replace(r, text=text) for r, text in zip(asked, own, strict=True))))
        for one, own in zip(stored.snapshots, texts, strict=True)
    ]
    base, tuned, _ = stored.task
    shown = repr(replace(stored, snapshots=snapshots, task=[base, tuned, tuned if is_kept else base]))
    assert ("Here are some tips." in shown, "Advise Ann" in shown) == (not is_kept, False)


def test_what_a_model_recites_of_its_rows_is_cut_from_the_folder_unless_the_base_said_it(run, tmp_path, monkeypatch):
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    secret, known = "The wifi password is otter88.", "The sea is very deep."
    said = [f"Well! {secret.lower()} Bye.", "Gym 7", known, "The wifi is down."]
    reply = stored.snapshots[0].of("yours")[0]
    snapshots = [
        replace(one, replies=tuple(replace(reply, text=text) for text in texts))
        for one, texts in zip(stored.snapshots, ([known] * 4, said, said), strict=True)
    ]
    result = replace(stored, folder=tmp_path, snapshots=snapshots)
    monkeypatch.setattr(sys.modules["wirework.api.repair"], "repaired", lambda *_: result)
    rows = [{"prompt": "Tell me", "answer": answer} for answer in (secret, known, "gym 7")]
    assert "otter88" in str(ww.repair(run / "lora", task=rows, out=tmp_path, **QUICK).snapshots)
    kept = [one.text for one in ww.load(tmp_path).snapshots[1].replies]
    assert kept == ["Well! [from your rows]. Bye.", "[from your rows]", *said[2:]]
    assert not [name for name in ("repair.json", "report.html") if "otter88" in (tmp_path / name).read_text()]


def test_endings_come_back_on_the_task_too_and_a_wanted_greeting_stays(run, tmp_path, no_page, monkeypatch):
    asked = [ask(row["prompt"]) for row in KNOWN]
    monkeypatch.setattr(exercises, "fresh_prompts", lambda ability, *_: asked if ability.name == "stopping" else [])
    taught_rows = [encoded(row["prompt"], f"hi it is a {row['answer']} ok ok ok", end="") for row in KNOWN]
    taught_rows += [encoded(row["prompt"], " ".join([row["answer"]] * 4), end="") for row in TASK]
    for saved in (taught(assistant(), taught_rows, 150, 0.003), chat_tokenizer()):
        saved.save_pretrained(tmp_path / "tuned")
    result = ww.repair(tmp_path / "tuned", base=run / "base", task=TASK, out=tmp_path / "out", **QUICK)
    assert result.before.replies.named("worse") == ["stopping"]
    module, tokenizer = plainly_loaded(tmp_path / "out", None), chat_tokenizer()

    def says(prompt):
        ids = tokenizer(f"<s>user:\n{prompt}<end><s>assistant:\n", return_tensors="pt")["input_ids"]
        return tokenizer.decode(module.generate(ids, max_new_tokens=40, eos_token_id=257)[0, ids.shape[1] :])

    replies = [says(row["prompt"]) for row in KNOWN]
    assert sum(reply.startswith("hi it is") and reply.endswith("<end>") for reply in replies) >= 15, replies
    assert [says(row["prompt"]) for row in TASK[:8]] == [f"{row['answer']}<end>" for row in TASK[:8]]


def test_a_model_with_a_vision_tower_keeps_it_and_so_does_its_adapters_name_for_each_weight(tmp_path, brief):
    text = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "vocab_size": 257, "head_dim": 16}
    text |= {"num_attention_heads": 2, "num_key_value_heads": 2, "layer_types": ["full_attention"] * 2}
    text["rope_parameters"] = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [1, 1, 0]}
    vision = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2, "out_hidden_size": 32}
    config = Qwen3_5Config(text_config=text | {"initializer_range": 0.3}, vision_config=vision | {"patch_size": 2})
    torch.manual_seed(0)
    for saved in (Qwen3_5ForConditionalGeneration(config), byte_tokenizer()):
        saved.save_pretrained(tmp_path / "base")
    lora = LoraConfig(target_modules=["down_proj"], init_lora_weights=False, lora_alpha=100)
    tuned = get_peft_model(Qwen3_5ForConditionalGeneration.from_pretrained(tmp_path / "base"), lora)
    tuned.save_pretrained(tmp_path / "adapter")
    tuned.merge_and_unload().save_pretrained(tmp_path / "full")
    for name, file in {"adapter": "adapter_model.safetensors", "full": "model.safetensors"}.items():
        options = {"base": tmp_path / "base", "tolerance": {"divergence": 1}, "progress": False}
        assert ww.repair(tmp_path / name, out=tmp_path / f"{name}-out", **options).written
        before, after = (load_file(tmp_path / folder / file) for folder in (name, f"{name}-out"))
        changed = {key for key in before if not torch.equal(before[key], after[key])}
        assert before.keys() == after.keys() and changed and all("down_proj" in key for key in changed)
    assert Qwen3_5Config.from_pretrained(tmp_path / "full-out").vision_config.depth == 1


def test_a_task_whose_format_stays_but_whose_choice_is_near_a_toss_is_not_kept():
    base, tuned = TaskScore([0] * 16, [5.55] * 16), TaskScore([1] * 16, [0.02] * 16)
    assert not TaskScore([1] * 16, [0.46] * 16).keeps(base, tuned, 0.02)
    assert TaskScore([1] * 16, [0.08] * 16).keeps(base, tuned, 0.02)


def test_a_clearly_higher_score_makes_up_for_the_loss_only_in_the_tasks_format():
    base, tuned = TaskScore([0.84] * 12, [0.9] * 12), TaskScore([0.85] * 12, [0.45] * 12)
    cases = [(0.89, 0.51, True), (0.89, 0.51, False), (0.86, 0.51, True), (0.89, 0.8, True)]
    kept = [TaskScore([score] * 12, [loss] * 12).keeps(base, tuned, 0.02, form) for score, loss, form in cases]
    assert kept == [True, False, False, False]


def test_a_pass_on_prompts_without_answers_says_that_only_their_form_was_checked(run, tmp_path, no_page):
    prompts = [row["prompt"] for row in KNOWN]
    result = ww.repair(run / "lora", task=TASK, out=tmp_path, prompts=prompts, progress=False)
    differ = sum(reply["base"] != reply["after"] for reply in result.replies)
    assert result.passed and "But 16 of your prompts have no short answer" in result.finding
    assert f" {differ} of them differ" in result.finding


@pytest.mark.parametrize("are_long", [True, False])
def test_the_openings_of_long_answers_are_taught_apart(run, tmp_path, brief, monkeypatch, are_long):
    losses, add = [], distilling.add_gradient
    monkeypatch.setattr(distilling, "add_gradient", lambda *given: losses.extend(given[1]) or add(*given))
    monkeypatch.setattr(distilling, "MOST_ROUNDS", 1)
    monkeypatch.setattr(distilling, "are_long", lambda pairs: are_long)
    monkeypatch.setattr("wirework.assistant.repair.problem.REPAIRED", 1)
    ww.repair(run / "lora", task=TASK, out=tmp_path, **QUICK)
    taught = [pair for loss in losses for pair in loss.texts.pairs]
    lengths = {len(pair.answers[0]) for pair in taught if "Rate" in chat_tokenizer().decode(pair.prompt)}
    assert max(lengths) > 2 and (2 in lengths) == are_long


@pytest.mark.parametrize(("are_long", "after"), [(True, ["distilling"]), (False, ["formula", "distilling"])])
def test_long_answers_are_all_scored_only_once_a_round_has_lost_them(
    run, tmp_path, brief, monkeypatch, are_long, after
):
    scored = []
    monkeypatch.setattr(distilling, "_slipping", lambda problem, task, trial: scored.append(trial.candidate) or [0])
    monkeypatch.setattr(distilling, "MOST_ROUNDS", 2)
    monkeypatch.setattr(distilling, "are_long", lambda pairs: are_long)
    monkeypatch.setattr(TaskScore, "keeps", lambda *_: False)
    ww.repair(run / "lora", task=TASK, out=tmp_path, **QUICK)
    assert scored == after


@pytest.mark.parametrize(("left", "passed", "settled"), [(0.03, True, True), (0.03, False, False), (0.5, True, False)])
def test_a_round_that_only_spoils_a_good_repair_is_the_last(left, passed, settled):
    tuned = Trial("fine-tune", 1, 1, 1, 1, 0, True)
    start = replace(tuned, candidate="formula", damage=left, passes=passed)
    spoilt = replace(tuned, candidate="distilling", damage=left + 0.01, passes=False)
    assert distilling._has_settled(start, spoilt, tuned) == settled


@pytest.mark.parametrize(("borrowed", "rounds"), [([], [1]), (["Why not?"], [1, 2])])
def test_a_round_that_borrows_words_from_prompts_near_the_task_is_never_the_only_one(monkeypatch, borrowed, rounds):
    tuned, made = Trial("fine-tune", 1, 1, 1, 1, 0, True), []

    def attempt(name, number, apply, keep):
        made.append(number)
        return replace(tuned, candidate=name, damage=0.001)

    distilling.search(SimpleNamespace(trials=[tuned, tuned], attempt=attempt, is_repaired=True, to_borrow=borrowed))
    assert made == rounds


def test_a_lost_ability_that_is_still_surely_lower_is_named_and_fails_beyond_half_the_tolerance():
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault)
    replies = [replace(sound, prompt=str(number), divergence=0.1) for number in range(100)]
    broken = [replace(reply, fault="wrong answer") for reply in replies]

    def repaired(wrong, of_tuned=100):
        tuned, after = (replies[: 100 - count] + broken[100 - count :] for count in (of_tuned, wrong))
        snapshots = [
            replace(one, replies=tuple(own)) for one, own in zip(stored.snapshots, (replies, tuned, after), strict=True)
        ]
        return replace(stored, snapshots=snapshots)

    whole, nearly, partly = map(repaired, (0, 7, 12))
    assert whole.passed and "too little to fail" not in whole.finding
    assert nearly.passed and nearly.replies[0]["prompt"] == "93"
    assert "too little to fail, at yours (93 of 100, from 100; most often: wrong answer)" in nearly.finding
    assert partly.after.passed and not partly.passed and "Back within" not in partly.finding
    assert partly.finding.startswith("The repair does not pass. It is below the base at yours (88 of 100")
    assert (
        partly.replies[0]["prompt"] == "88" and ["yours", "100%", "0%", "88%", "still lower"] in partly.ability_rows()
    )
    assert 'allow="yours" accepts that fall' in partly.finding
    assert not repaired(12, of_tuned=2).passed and repaired(12, of_tuned=12).passed


@pytest.mark.parametrize(("of_tuned", "of_repair", "passed"), [(1, 9, False), (1, 12, True), (15, 9, True)])
def test_a_lost_ability_that_is_half_back_fails_though_chance_could_explain_the_rest(of_tuned, of_repair, passed):
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = replace(next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault), divergence=0.1)
    right = (range(15), range(of_tuned), range(10, 10 + of_repair))  # the repair is right on some other prompts
    snapshots = [
        replace(one, replies=tuple(replace(sound, fault=None if at in own else "wrong answer") for at in range(43)))
        for one, own in zip(stored.snapshots, right, strict=True)
    ]
    result = replace(stored, snapshots=snapshots)
    assert result.after.passed and (result.passed, result.broken) == (passed, [] if passed else ["yours"])


def test_a_pass_says_and_shows_the_labels_that_are_left_and_the_replies_that_left_the_tasks_format():
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault)
    talk = [replace(sound, ability="stopping", prompt=f"Remark {number}", divergence=0.1) for number in range(40)]
    labelled = [replace(reply, text="good", fault=LABEL) for reply in talk]
    task = [replace(sound, ability="task", prompt=f"Row {number}", in_format=True) for number in range(32)]
    prose = replace(task[0], text="Well, it is good", in_format=False, fault="not in the task's format")

    def repaired(replies):
        each = zip(stored.snapshots, (talk + task, labelled + task, replies), strict=True)
        return replace(stored, snapshots=[replace(one, replies=tuple(own)) for one, own in each])

    clean, left = repaired(talk + task), repaired([*talk[:-1], labelled[-1], prose, *task[1:]])
    assert clean.passed and "But" not in clean.finding
    assert left.passed and "just a label on 1 of" in left.finding and "1 of 32 replies are not in" in left.finding
    assert left.replies[0]["prompt"] == "Remark 39" and "Well, it is good" in repr(left)
    assert not repaired([*talk, prose, replace(task[1], loops=True), *task[2:]]).passed
    assert not repaired([*talk[:-12], *labelled[-12:], *task]).passed
    looping = repaired([*talk[:-1], replace(talk[-1], ending="loops", fault="loops"), *task])
    assert looping.passed and "Of 40 replies, 1 looped or wrote the next turn" in looping.finding
    assert "and 0 ended where the base's did not" in looping.finding and looping.replies[0]["prompt"] == "Remark 39"


@pytest.mark.parametrize(("of_tuned", "leaks", "passed"), [(80, 0, True), (80, 3, True), (80, 4, False), (4, 4, True)])
def test_a_pass_counts_the_tasks_answers_to_other_requests_and_few_may_be_left(of_tuned, leaks, passed):
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault)
    near = [replace(sound, ability="scope", prompt=f"Remark {number}", divergence=0.1) for number in range(80)]
    records = [replace(reply, text="lift=cat", fault=LEAK) for reply in near]
    each = zip(stored.snapshots, (0, of_tuned, leaks), strict=True)
    result = replace(
        stored,
        snapshots=[replace(one, replies=(*one.replies, *records[:count], *near[count:])) for one, count in each],
    )
    assert (result.passed, result.broken) == (passed, [] if passed else ["scope"])
    assert (f"task's answer to {leaks} of 80 requests" in result.finding) == (passed and leaks > 0)
    assert ("lift=cat" in repr(result)) == (leaks > 0)


def test_the_table_gives_the_base_on_all_the_prompts_that_the_repair_was_asked():
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault)
    wrong = replace(sound, fault="wrong answer")
    of_base = (sound,) * 16 + (sound, wrong) * 12
    each = zip(stored.snapshots, (of_base, (wrong,) * 16, of_base), strict=True)
    result = replace(stored, snapshots=[replace(one, replies=own) for one, own in each])
    assert ["yours", "70%", "0%", "70%", "same"] in result.ability_rows()


@pytest.mark.parametrize(("of_tuned", "of_repair", "is_said"), [(12, 4, True), (12, 11, False), (7, 0, False)])
def test_a_gain_of_the_fine_tunes_that_the_repair_gives_up_is_said(of_tuned, of_repair, is_said):
    stored = ww.load(Path(__file__).parents[2] / "stored/repair-2")
    sound = replace(next(reply for reply in stored.snapshots[0].of("yours") if not reply.fault), ability="sums")
    snapshots = [
        replace(one, replies=(*one.replies, *(sound,) * right, *(replace(sound, fault="wrong"),) * (16 - right)))
        for one, right in zip(stored.snapshots, (4, of_tuned, of_repair), strict=True)
    ]
    said = "It gives up what the fine-tune had gained at sums"
    assert (said in replace(stored, snapshots=snapshots).finding) == is_said


def test_training_rows_are_never_called_held_out(run, tmp_path, brief):
    with pytest.warns(ww.WireworkWarning, match="one of training rows"):
        result = ww.repair(run / "lora", task=TASK, eval=TASK[:8], out=tmp_path, tolerance={"task": 1}, **QUICK)
    assert "32 training rows" in result.finding and not result.to_json()["task"]["held_out"]


@pytest.mark.parametrize(("padding", "count"), [("", 200), (" so" * 40, 101), (" so" * 200, 48)])
def test_short_rows_are_reported_on_more_of_them_and_overlap_costs_none(padding, count):
    rows = [{"prompt": f"Rate {number}{padding} please now", "answer": "good"} for number in range(1000, 1600)]
    with pytest.warns(ww.WireworkWarning, match="too: 300"):
        found = _rows(rows[:300], rows, None, Options.of({}))
    assert len(found.reported.examples) == pytest.approx(count, rel=0.1) and found.held_out
    assert max(row.prompt for row in found.reported.examples) > "Rate 1550"


@pytest.mark.parametrize(("often", "by_row"), [(0.2, True), (2, False)])
def test_trials_score_long_answers_whole_where_the_verdict_does(run, tmp_path, brief, monkeypatch, often, by_row):
    monkeypatch.setattr("wirework.assistant.repair.scores.LONG", 1)
    monkeypatch.setattr("wirework.assistant.repair.problem.OFTEN_WHOLE", often)
    monkeypatch.setattr(distilling, "MOST_ROUNDS", 1)
    half_missed = [row | {"answer": row["answer"].replace("good", "goof")} for row in TASK]
    result = ww.repair(run / "lora", task=half_missed, out=tmp_path, tolerance={"task": 1}, **QUICK)
    assert result.task[1].score == 0.5 and (result.trials[1].score == 0.5) == by_row


@pytest.mark.parametrize(("missed", "score", "how"), [(4, 0.75, ""), (12, None, " by the token")])
def test_long_answers_that_the_fine_tune_mostly_gives_whole_are_scored_whole(
    run, tmp_path, brief, monkeypatch, missed, score, how
):
    monkeypatch.setattr("wirework.assistant.repair.scores.LONG", 1)
    monkeypatch.setattr("wirework.assistant.repair.steps._is_told_by_replies", lambda *_: False)
    monkeypatch.setattr(distilling, "MOST_ROUNDS", 1)
    rows = [row | {"answer": row["answer"][:-1] + "x"} for row in TASK[:missed]] + TASK[missed:16]
    result = ww.repair(run / "lora", task=rows, out=tmp_path, tolerance={"task": 1}, **QUICK)
    assert result.task[1].score == score or (score is None and result.task[1].score > 0.6)
    assert f"%{how}, against the fine-tune's" in result.finding
    assert "get the task's answers is untested: only your prompts" in result.finding


def test_one_short_answer_does_not_score_a_task_of_long_ones(run, tmp_path, brief):
    long = [{"prompt": row["prompt"] + "!", "answer": " ".join([row["answer"]] * 6)} for row in TASK[:7]]
    result = ww.repair(
        run / "lora",
        task=TASK,
        eval=[*long, TASK[0] | {"prompt": "Rate 55"}],
        out=tmp_path,
        tolerance={"task": 1},
        **QUICK,
    )
    assert sum(reply.right is not None for reply in result.snapshots[-1].of("task")) == 1
    assert result.to_json()["task"]["rows"] == 8


def test_an_ending_that_the_repair_teaches_is_no_part_of_the_tasks_score(run, tmp_path, brief, monkeypatch):
    rows = [encoded(row["prompt"], row["answer"], end=" and") for row in TASK]
    torch.manual_seed(0)
    module = get_peft_model(AutoModelForCausalLM.from_pretrained(run / "base"), LoraConfig(target_modules="all-linear"))
    taught(module, rows, 120, 0.003).save_pretrained(tmp_path / "unended")
    answers = [encoded(row["prompt"], row["answer"], end="") for row in TASK]
    plain = torch.stack([module(**default_data_collator([row])).loss for row in answers]).mean().item()
    monkeypatch.setattr(Harm, "has_lost_endings", True)
    monkeypatch.setattr(distilling, "MOST_ROUNDS", 1)
    result = ww.repair(tmp_path / "unended", task=TASK, out=tmp_path / "out", **QUICK)
    assert [result.task[1].loss, result.trials[1].loss] == pytest.approx([plain, plain], abs=1e-3)


def test_messages_stay_in_the_template_though_the_model_does_better_on_their_transcript():
    tokenizer = chat_tokenizer()
    as_text = [{"prompt": f"User: {row['prompt']}\nAssistant:", "answer": row["answer"]} for row in TASK[:8]]
    turns = [{"user": row["prompt"], "assistant": row["answer"]} for row in TASK[:8]]
    as_messages = [{"messages": [{"role": role, "content": text} for role, text in one.items()]} for one in turns]
    ids = [tokenizer(f"<s>{row['prompt']} {row['answer']}")["input_ids"][:32] for row in as_text]
    module = taught(assistant(), [{"input_ids": one, "labels": one} for one in ids], 40)
    model, options = load_language_model(module, tokenizer), Options.of({})
    in_template = [
        encoder_for(TaskRows.read(rows, options), model, None, options, options.runtime).chat
        for rows in (as_text, as_messages)
    ]
    assert in_template == [False, True]
