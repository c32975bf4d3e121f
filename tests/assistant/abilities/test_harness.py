"""A task of lm-evaluation-harness, from a local file, as an ability."""

import json
from random import Random

import pytest

import wirework as ww
from wirework.assistant.abilities.harness import harness_tasks
from wirework.assistant.chat import Reply

TASK = """
task: doubling
dataset_path: json
dataset_kwargs: {{data_files: {{test: {rows}}}, cache_dir: {cache}}}
test_split: test
output_type: {kind}
doc_to_text: "Double {{{{n}}}}."
doc_to_target: "{{{{twice}}}}"
"""
GENERATED = """
generation_kwargs: {until: ["Q:"], max_gen_toks: 40}
filter_list: [{name: number, filter: [{function: regex, regex_pattern: "is (\\\\d+)"}, {function: take_first}]}]
metric_list: [{metric: exact_match}]
"""


def task_file(folder, kind="generate_until"):
    (folder / "rows.jsonl").write_text("\n".join(json.dumps({"n": n, "twice": str(2 * n)}) for n in range(20)))
    text = TASK.format(rows=folder / "rows.jsonl", cache=folder / "cache", kind=kind)
    (folder / "task.yaml").write_text(text + (GENERATED if kind == "generate_until" else ""))
    return folder / "task.yaml"


def test_replies_are_graded_by_the_tasks_own_stops_filters_and_metric(tmp_path):
    (ability,) = harness_tasks(task_file(tmp_path))
    prompts = list(ability.prompts(Random(0)))
    assert (ability.name, ability.tokens, len({prompt.text for prompt in prompts})) == ("lm-eval:doubling", 40, 20)
    seven = next(prompt for prompt in prompts if prompt.text == "Double 7.")
    faults = [ability.grade(seven, Reply(text, True, 5)) for text in ("It is 14.", "It is 15.", "Q: it is 14")]
    assert faults == [None, "wrong answer", "wrong answer"]


def test_a_task_that_cannot_be_graded_by_replies_is_refused(tmp_path):
    with pytest.raises(ww.InputError, match="scored by likelihood"):
        harness_tasks(task_file(tmp_path, "loglikelihood"))
    (tmp_path / "task.yaml").write_text("task: [")
    with pytest.raises(ww.InputError, match="cannot load"):
        harness_tasks(tmp_path / "task.yaml")
