import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file
from tiny import save_tiny
from transformers import AutoModelForCausalLM, AutoTokenizer

import wirework as ww
from wirework.cli.main import main
from wirework.papers.config import read_config
from wirework.papers.forgetting import disk, milestone_store, sequence
from wirework.papers.forgetting.plan import Plan, TaskPlan
from wirework.papers.forgetting.tasks import split

STORED = Path(__file__).parents[2] / "stored" / "forgetting-1"
TINY = {
    "model": {"layers": 2, "width": 16, "heads": 2, "mlp_width": 16},
    "tasks": [
        {"data": f"toy:{name}", "name": name, "rows": 24, "test_rows": 12} for name in ("first", "last", "longest")
    ],
    "training": {"steps": 3, "batch_size": 8, "learning_rate": 0.01, "save_every": 2},
    "defence": {"threshold": 0.1, "heads": 1, "shots": 2, "prompts": 2, "fisher_rows": 5, "replay_steps": 2},
    "measure": {"every": 2, "probe_rows": 12},
    "max_tokens": 32,
}
COMPARED = ["uniform", "sgr", "sgr-interleaved", "ewc", "fixed-fv", "fixed-circuit"]
SCRIPT = """import gc, json, sys
from wirework import forget
from wirework.api import reports
reports.report = lambda *_, **__: None
gc.freeze()
forget(json.loads(sys.argv[1]), out=sys.argv[2], dtype="float64", progress=False)"""


def forget(out, strategies="none", **changes):
    """Without the page, which takes as long as the rest. In float32, Adam would magnify differences of rounding."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("wirework.api.reports.report", lambda *_, **__: None)
        return ww.forget(TINY, out=out, strategies=strategies, changes=changes, dtype="float64", progress=False)


def weights(folder, strategy):
    stored = load_file(next((folder / "seed-0" / strategy / "model").glob("*.safetensors")))
    return torch.cat([value.flatten() for value in stored.values()])


@pytest.fixture(scope="module")
def compared(tmp_path_factory):
    return forget(tmp_path_factory.mktemp("compared"), COMPARED)


def test_strategies_share_the_first_task_and_replay_has_equal_costs(compared):
    runs = {name: own[0].milestones for name, own in compared.runs.items()}
    assert [list(milestone) for milestone in compared.to_json()["accuracy"]["ewc"]] == [
        ["first", "last", "longest"]
    ] * 4
    assert all(own[1]["tasks"] == runs["sgr"][1]["tasks"] for name, own in runs.items() if name != "fixed-fv")
    assert len({own[3]["tasks"]["first"]["loss"] for own in runs.values()}) == len(runs)
    assert not list(compared.folder.glob("seed-0/*/resume-*")), "nothing is left that only resuming needs"
    for uniform, sgr in zip(runs["uniform"][1:], runs["sgr"][1:], strict=True):
        assert (uniform["buffer"], uniform["replay_steps"]) == (sgr["buffer"], sgr["replay_steps"])
    assert sgr["replay_steps"] == 4 and 0 < sum(sgr["buffer"].values()) < 72


def test_drift_and_retention_are_from_when_a_task_was_learned(compared):
    run = compared.runs["ewc"][0]
    learned, end = (run.milestones[n]["tasks"]["last"] for n in (2, 3))
    assert (learned["retention"], learned["fv_drift"], learned["circuit_drift"]) == (pytest.approx(1), 0, 0)
    assert 0 < end["contrast_drift"] < end["bound"] and end["fv_drift"] > 0
    assert end["retention"] == pytest.approx(ww.compare(*compared.circuits("last", "ewc")).spearman)
    assert [step for step, _ in run.timeline("first")] == [3, 5, 6, 8, 9]
    assert list(ww.load(compared.folder / "seed-0" / "ewc" / "monitor-3").probes) == ["first", "last"]


def test_the_monitor_sees_drift_with_the_hooks_off_and_the_circuit_with_them_on(compared):
    run, folder = compared.runs["fixed-fv"][0], compared.folder / "seed-0" / "fixed-fv"
    drifts = json.loads((folder / "monitor-2" / "fv_drift.json").read_text())["steps"]
    assert drifts["0"]["first"] == 0 < drifts["3"]["first"] == run.milestones[2]["tasks"]["first"]["fv_drift"]
    (head,) = run.milestones[-1]["held"]
    for circuit in (ww.load(folder / "monitor-2").circuit_at(2), *compared.circuits("first", "fixed-fv")):
        assert circuit.nodes()[head] == 0 != compared.circuits("first", "ewc")[0].nodes()[head]


def test_a_run_stopped_at_every_write_ends_where_an_unbroken_one_does(compared, tmp_path, monkeypatch):
    seen, write = set(), milestone_store.write_json

    def dying(path, value):
        """Once before each milestone's record, when its state is on disk already."""
        if path not in seen:
            seen.add(path)
            raise KeyboardInterrupt
        write(path, value)

    monkeypatch.setattr(milestone_store, "write_json", dying)
    result, names = None, ["sgr-interleaved", "ewc", "fixed-fv"]
    while result is None:
        try:
            result = forget(tmp_path, names)
        except KeyboardInterrupt:
            continue
    assert len(seen) == 11
    for name in names:
        assert result.runs[name] == compared.runs[name]
        assert torch.equal(weights(tmp_path, name), weights(compared.folder, name))


def test_a_killed_run_resumes(compared, tmp_path):
    config = {**TINY, "strategies": ["fixed-circuit"]}
    with subprocess.Popen(
        [sys.executable, "-c", SCRIPT, json.dumps(config), tmp_path], stderr=subprocess.DEVNULL
    ) as job:
        while job.poll() is None and not list(tmp_path.glob("seed-0/fixed-circuit/resume-3/*/*/complete.json")):
            time.sleep(0.002)
        job.kill()
    assert job.returncode == -signal.SIGKILL
    with pytest.raises(ww.InputError, match="not finished"):
        ww.load(tmp_path)
    assert forget(tmp_path, "fixed-circuit").runs["fixed-circuit"] == compared.runs["fixed-circuit"]
    assert torch.equal(weights(tmp_path, "fixed-circuit"), weights(compared.folder, "fixed-circuit"))


def test_two_processes_with_half_the_batch_each_train_as_one_does(tmp_path):
    names = ["sgr", "uniform-interleaved", "ewc", "fixed-fv", "fixed-retention"]
    config = {**TINY, "tasks": TINY["tasks"][:2], "strategies": names}
    halved = {**config, "training": {**TINY["training"], "batch_size": 4}}
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    launch = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": "2", "OMP_NUM_THREADS": "1"}
    jobs = [
        subprocess.Popen(
            [sys.executable, "-c", SCRIPT, json.dumps(halved), tmp_path / "two"],
            env={**os.environ, **launch, "RANK": rank, "LOCAL_RANK": rank, "LOCAL_WORLD_SIZE": "2"},
        )
        for rank in "01"
    ]
    try:
        one = forget(tmp_path / "one", names, tasks=config["tasks"])
        assert [job.wait(300) for job in jobs] == [0, 0]
    finally:
        for job in jobs:
            job.kill()
    two = ww.load(tmp_path / "two")
    assert two.made["processes"] == 2 and two.accuracy == one.accuracy
    for name in names:
        torch.testing.assert_close(weights(two.folder, name), weights(one.folder, name), atol=1e-6, rtol=0)


def test_the_command_defends_a_models_default_probes_with_lora(tmp_path, capsys):
    model, out = save_tiny(tmp_path / "model", "llama"), tmp_path / "out"
    (tmp_path / "rows.csv").write_text("prompt,answer\n" + "".join(f"n{n} is,{n % 3}\n" for n in range(30)))
    (tmp_path / "plan.toml").write_text(
        'protect = true\n[[tasks]]\nname = "<i>$x^$"\ndata = "rows.csv"\n[training.lora]\nrank = 2\n'
        "[defence]\nheads = 1\nshots = 2\nprompts = 1\n[measure]\nevery = 0\nprobe_rows = 12\n"
    )
    flags = ["--model", str(model), "--strategy", "uniform", "--set", "defence.replay_steps=1", "--seed", "3"]
    with pytest.raises(SystemExit) as ended:
        main(["forget", str(tmp_path / "plan.toml"), "--out", str(out), "--json", *flags])
    printed = capsys.readouterr()
    assert ended.value.code == 0, printed.err
    found, page = json.loads(printed.out), (out / "report.html").read_text()
    assert found["tasks"] == {"facts": 0, "grammar": 0, "copying": 0, "<i>$x^$": 1} and found["seeds"] == [3]
    *defaults, own = found["milestones"]["uniform"][0][1]["buffer"].values()
    assert own == 15 and min(defaults) > 80
    assert (out / "seed-3" / "uniform" / "model" / "adapter_config.json").exists()
    assert ww.load(out).finding in page and "<i>$x" not in page


def test_the_quick_presets_first_task_is_really_learned_and_really_forgotten(tmp_path, no_page):
    tasks = [task.model_dump() for task in read_config("quick", "forget", Plan).tasks[:2]]
    changes = {"tasks": tasks, "measure.every": 0, "reverse": True}
    (run,) = ww.forget("quick", out=tmp_path, changes=changes, progress=False).baseline
    learned, end = run.since("first")
    assert run.learned == {"first": 1, "alphabetical": 2} and learned > 0.9 and end < 0.5
    assert run.since("first", "majority")[0] < 0.1


@pytest.mark.parametrize("preset", ["benchmarks", "paper"])
def test_the_presets_read_the_published_sets_and_hold_their_rows_out(preset, shared):
    for parts in split(read_config(preset, "forget", Plan).tasks, str(shared / "data")):
        train, test = ({row.prompt for row in part.examples} for part in (parts.train, parts.test))
        assert len(train) >= 32 and len(test) >= 24 and train.isdisjoint(test)
    assert {row.columns["kind"] for row in parts.train.examples} == {"intrasentence"}


def test_a_row_that_repeats_a_held_out_prompt_is_not_trained_on_and_that_is_said(tmp_path):
    for name, rows in {"train": range(40), "test": range(35, 50), "other": range(-20, 10)}.items():
        (tmp_path / f"{name}.csv").write_text("prompt,answer\n" + "".join(f"n{n},a\n" for n in rows))
    own, other = split([TaskPlan(data="train.csv", test="test.csv"), TaskPlan(data="other.csv")], str(tmp_path))
    held_out = {row.prompt for parts in (own, other) for row in parts.test.examples}
    assert {row.prompt for row in own.train.examples} == {f"n{n}" for n in range(40)} - held_out
    assert len(own.train.examples) < 35 and f"{40 - len(own.train.examples)} rows repeat" in own.notes[0]


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"strategies": "srg"}, "Did you mean 'sgr'"),
        ({"strategies": ["ewc", "ewc"]}, "twice"),
        ({"tasks": TINY["tasks"][:1]}, "nothing to forget"),
        ({"tasks": TINY["tasks"][:1] * 2}, "Give each task a name"),
        ({"defence.heads": 5}, "model's 4"),
        ({"defence.treshold": 1}, "'threshold'"),
        ({"training.lora": {}}, "pretrained"),
        ({"data": "nowhere", "tasks": [{"data": "a.csv"}, {"data": "b.csv"}]}, "with `data`"),
    ],
)
def test_a_wrong_config_is_refused_before_anything_is_written(changes, cause, tmp_path):
    with pytest.raises(ww.InputError, match=cause):
        forget(tmp_path / "out", **changes)
    assert not (tmp_path / "out").exists()


def test_a_finished_run_takes_another_seed_without_training_the_first_again(tmp_path):
    small = {"tasks": TINY["tasks"][:2], "measure.every": 0}
    first = forget(tmp_path, seeds=[1], **small).runs["none"][0]
    written = (record := tmp_path / "seed-1" / "none" / "milestone-2.json").stat().st_mtime_ns
    added, again = forget(tmp_path, seeds=[0, 1], **small).runs["none"]
    assert again == first and added.milestones != first.milestones and record.stat().st_mtime_ns == written


def test_training_that_diverges_is_blamed_on_the_rate_and_not_on_a_row(tmp_path):
    with pytest.raises(ww.InputError, match=r"diverged on first \(seed 0"):
        forget(tmp_path, **{"training.learning_rate": 1e300})


def test_another_configs_folder_is_refused(compared):
    with pytest.raises(ww.InputError, match="other settings"):
        forget(compared.folder, COMPARED, reverse=True)


def test_it_says_how_much_disk_it_needs_and_never_takes_more(tmp_path, monkeypatch):
    used, remove, wide = [], shutil.rmtree, {"model.width": 128, "model.mlp_width": 512}

    def measuring(*args, **kwargs):
        """Disk use peaks just before something is deleted."""
        used.append(sum(file.stat().st_size for file in tmp_path.rglob("*") if file.is_file()))
        remove(*args, **kwargs)

    monkeypatch.setattr(shutil, "rmtree", measuring)
    with pytest.warns(ww.WireworkWarning, match="needs up to") as said:
        forget(tmp_path / "a", "ewc", **wide)
    promised = 1e6 * next(int(str(x.message).split()[5]) for x in said if "needs up to" in str(x.message))
    assert promised / 2 < max(used) < promised
    monkeypatch.setattr(disk, "SMALL_FILES", 1e18)
    with pytest.raises(ww.InputError, match="Make room"):
        forget(tmp_path / "b")


def test_the_first_format_still_opens_and_a_damaged_one_is_refused(tmp_path):
    stored = json.loads((STORED / "forgetting.json").read_text())
    assert ww.load(STORED).accuracy == stored["accuracy"] and "Rates of decay" in ww.load(STORED)._repr_html_()
    assert (
        milestone_store.MilestoneStore(STORED / "seed-0" / "shared").records()[1] == stored["milestones"]["none"][0][1]
    )
    shutil.copy(STORED / "run.json", tmp_path)
    for damage in ({"milestones": {}}, {"milestones": {"none": [[]]}}, {"tasks": {"x": 1}}, {"seeds": []}):
        (tmp_path / "forgetting.json").write_text(json.dumps(stored | damage))
        with pytest.raises(ww.InputError, match="damaged"):
            ww.load(tmp_path)


def test_the_real_preset_holds_out_a_hundred_rows_of_four_public_sets(shared):
    parts = split(read_config("real", "forget", Plan).tasks, str(shared / "data"))
    assert [(len(one.train.examples), len(one.test.examples)) for one in parts] == [
        (192, 100),
        (448, 100),
        (192, 100),
        (192, 100),
    ]


def test_the_lost_skills_preset_trains_on_facts_alone_and_can_score_each_skill_by_choice(shared):
    *skills, facts = split(read_config("lost-skills", "forget", Plan).tasks, str(shared / "data"))
    assert len(skills) == 4 and all(one.plan.known and one.plan.choice for one in skills)
    assert all(row.wrong for one in skills for row in one.test.examples) and len(facts.train.examples) == 384


def test_a_known_task_is_held_from_the_start_and_never_trained_on(tmp_path, monkeypatch):
    taught, build = [], sequence.build_trainer
    monkeypatch.setattr(sequence, "build_trainer", lambda *a, **k: taught.append(k["label"]) or build(*a, **k))
    changes = {
        "model.name": str(save_tiny(tmp_path / "model", "llama")),
        "tasks": [TINY["tasks"][0], {**TINY["tasks"][1], "known": True}],
        "max_tokens": 64,
        "measure.every": 0,
    }
    (run,) = forget(tmp_path / "out", "fixed-fv", **changes).baseline
    assert (run.learned, taught) == ({"last": 0, "first": 1}, ["Learning first"])
    assert set(run.milestones[0]["control_accuracy"]) == {"zero", "random"}


def test_a_task_scored_by_choice_has_the_accuracy_and_loss_of_plain_transformers_among_its_answers(tmp_path):
    folder = save_tiny(tmp_path / "model", "llama")
    tasks = [TINY["tasks"][0], {**TINY["tasks"][1], "known": True, "choice": True}]
    (run,) = forget(tmp_path / "out", tasks=tasks, max_tokens=64, **{"model.name": str(folder)}).baseline
    module, tokenizer = AutoModelForCausalLM.from_pretrained(folder), AutoTokenizer.from_pretrained(folder)

    def log_probability(row, answer):
        prompt, own = (tokenizer(text, add_special_tokens=False).input_ids for text in (row.prompt, f" {answer}"))
        logits = module(torch.tensor([[tokenizer.bos_token_id, *prompt, *own]])).logits[0, len(prompt) : -1]
        return logits.log_softmax(-1)[range(len(own)), own].sum().item()

    rows = split([TaskPlan(**tasks[1])], "")[0].test.examples
    scores = torch.tensor([[log_probability(row, one) for one in (*row.answers, *row.wrong)] for row in rows])
    start = run.milestones[0]["tasks"]["last"]
    assert 0 < start["accuracy"] == pytest.approx((scores.argmax(1) == 0).float().mean().item())
    assert start["loss"] == pytest.approx(-scores.log_softmax(1)[:, 0].mean().item(), abs=1e-3)
    assert [step for step, _ in run.timeline("last")] == [0, 2, 3]
    history = ww.load(tmp_path / "out/seed-0/none/monitor-1")
    assert history.milestones[0].probes["last"].loss == pytest.approx(start["loss"], abs=1e-3)
