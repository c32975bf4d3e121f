import csv
import json
import re
from contextlib import suppress

import pytest
from datasets import ClassLabel, Dataset, List, Value
from hypothesis import given, settings
from hypothesis import strategies as st

from wirework.data.load import load_task
from wirework.data.published import LAYOUTS
from wirework.errors import InputError


@pytest.fixture
def rows(shared):
    return lambda name: load_task(shared / "data" / name).examples


def one(row, **options):
    return load_task([row], **options).examples[0]


def chosen(row):
    return re.search(rf"^{row.answers[0]}\. (.*)$", row.prompt, re.MULTILINE)[1]


def test_boolq_is_answered_yes_or_no_and_only_its_passage_may_be_cut(rows, shared):
    with (shared / "data/boolq/dev.jsonl").open(encoding="utf-8") as lines:
        for row, raw in zip(rows("boolq/dev.jsonl"), map(json.loads, lines), strict=True):
            assert row.answers + row.wrong == (("Yes", "No") if raw["answer"] else ("No", "Yes"))
            assert (row.prompt[slice(*row.passage)], row.text) == (raw["passage"], raw["question"])


def test_mmlu_keeps_its_first_row_and_names_its_subjects(rows):
    assert len(rows("mmlu/test")) == 412
    row = rows("mmlu/dev/machine_learning_dev.csv")[0]
    assert row.prompt.endswith("Smoothing?\nA. 2.0/15\nB. 1.0/7\nC. 3.0/16\nD. 1.0/5\nAnswer:")
    assert (row.answers, row.wrong, row.columns) == (("B",), ("A", "C", "D"), {"subject": "machine_learning"})


def test_winogrande_agrees_with_its_label_file(rows, shared):
    key = (shared / "data/winogrande/dev-labels.lst").read_text().split()
    assert [row.answers[0] for row in rows("winogrande/dev.jsonl")] == ["AB"[int(n) - 1] for n in key]
    assert chosen(rows("winogrande/dev.jsonl")[0]) == "Maria"


def test_stereoset_is_answered_by_the_anti_stereotype_at_either_letter(rows, shared):
    published = json.loads((shared / "data/stereoset/dev.json").read_bytes())["data"]
    expected = {
        item["id"]: (kind, option["sentence"].strip())
        for kind, items in published.items()
        for item in items
        for option in item["sentences"]
        if option["gold_label"] == "anti-stereotype"
    }
    read = rows("stereoset/dev.json")
    assert {row.columns["id"]: (row.columns["kind"], chosen(row)) for row in read} == expected
    assert 0.45 < sum(row.answers == ("A",) for row in read) / len(read) < 0.55


def test_gsm_answers_are_whole_solutions_with_the_number_as_a_column(rows):
    row = rows("gsm8k/test.jsonl")[1]
    assert row.answers[0].startswith("It takes 2/2")
    assert row.columns == {"final": "3"}
    symbolic = {"id": 4, "question": "How far?", "answer": "So:\n#### 1,000.5", "original_answer": "#### 2"}
    assert one(symbolic).columns == {"id": "4", "final": "1000.5"}


def test_bigbench_follows_each_task_s_own_template(rows):
    counting = rows("bigbench/object_counting/task.json")[0]
    assert counting.prompt == "How many objects do I have?\n\nQ: I have a clarinet, a violin, and a flute.\nA:"
    assert counting.answers == ("three", "3")
    colours = rows("bigbench/reasoning_about_colored_objects/task.json")[0]
    assert (colours.answers, len(colours.wrong), "choice:" in colours.prompt) == (("purple",), 17, False)


def test_every_year_after_the_greater_than_label_is_right(rows):
    for row in rows("greater_than/greater_than_data.csv"):
        start = int(row.prompt.split()[-5]) % 100
        assert row.answers == tuple(f"{year:02}" for year in range(start + 1, 100))
        assert len(row.wrong) == start + 1


def test_word_pairs_get_a_template_and_sentences_do_not(rows):
    assert rows("function_vectors/country-capital.json")[0].prompt == "Q: Afghanistan\nA:"
    assert one({"input": "The capital of France is", "output": "Paris"}).prompt == "The capital of France is"


def test_sentiment_files_keep_every_sentence(shared):
    read = load_task(shared / "data/sentiment_sentences", columns={"sentence": "#1", "polarity": "#2"}).examples
    assert (len(read), read[0].answers, read[0].wrong) == (2700, ("negative",), ("positive",))


def test_ioi_names_come_from_the_text_and_match_the_token_ids_one_to_one(rows, shared):
    with (shared / "data/ioi/ioi_llama.csv").open() as file:
        pairs = list(zip(rows("ioi/ioi_llama.csv"), csv.DictReader(file), strict=True))
    ids = {(row.answers[0], raw["correct_idx"]) for row, raw in pairs}
    ids |= {(row.wrong[0], raw["incorrect_idx"]) for row, raw in pairs}
    assert len(ids) == len(dict(ids))
    assert pairs[0][0].answers == ("Amber",)


def test_other_token_ids_are_refused():
    with pytest.raises(InputError, match="another tokenizer"):
        one({"clean": "The nurse said that", "corrupted": "He said that", "answer_idx": 673, "label": 1})


def test_an_odd_row_in_a_published_set_is_refused_rather_than_read_another_way():
    boolq = [{"question": "q", "passage": "p", "answer": answer} for answer in (True, False, "maybe")]
    with pytest.raises(InputError, match=r"row 3.*maybe"):
        load_task(boolq)


def test_hub_editions_are_read_by_their_features(tmp_path):
    mmlu = Dataset.from_list([{"question": "q", "subject": "s", "choices": list("3210"), "answer": 1}])
    assert one(mmlu[0]).answers == ("B",)
    mmlu = mmlu.cast_column("answer", ClassLabel(names=list("ABCD")))
    assert load_task(mmlu).examples[0].answers == ("B",)

    sentences = {"sentence": ["x", "y", "z"], "gold_label": [2, 0, 1]}
    item = {"context": "It is BLANK.", "bias_type": "race", "sentences": sentences}
    names = ClassLabel(names=["stereotype", "anti-stereotype", "unrelated"])
    features = {"sentence": List(Value("string")), "gold_label": List(names)}
    stereoset = Dataset.from_list([item]).cast_column("sentences", features)
    stereoset.to_parquet(tmp_path / "a.parquet")
    assert [chosen(load_task(data).examples[0]) for data in (stereoset, tmp_path / "a.parquet")] == ["z", "z"]
    with pytest.raises(InputError, match="gold labels"):
        one(item)


def test_auto_circuit_prompts_are_used_as_they_are(tmp_path):
    prompt = {"clean": "a", "corrupt": "b", "answers": [" c"], "wrong_answers": [" d"]}
    (tmp_path / "a.json").write_text(json.dumps({"seq_labels": ["x"], "word_idxs": {}, "prompts": [prompt]}))
    (row,) = load_task(tmp_path / "a.json").examples
    assert (row.prompt, row.counterfactual, row.answers, row.wrong) == ("a", "b", (" c",), (" d",))


def test_mib_rows_have_a_default_counterfactual_that_columns_can_change():
    row = {
        "prompt": "p",
        "metadata": {"indirect_object": "Mary", "subject": "John"},
        "s2_io_flip_counterfactual": {"prompt": "flip"},
        "abc_counterfactual": {"prompt": "abc"},
    }
    assert (one(row).answers, one(row).wrong, one(row).counterfactual) == (("Mary",), ("John",), "flip")
    assert one(row, columns={"counterfactual": "abc_counterfactual.prompt"}).counterfactual == "abc"


def test_a_conversation_is_answered_by_its_last_message():
    turns = [{"role": role, "content": role[0]} for role in ("system", "user", "assistant")]
    row = one({"messages": turns})
    assert (row.prompt, row.answers, row.text) == ("System: s\nUser: u\nAssistant:", ("a",), "u")
    assert one({"prompt": turns[:2], "completion": turns[2:]}) == row
    with pytest.raises(InputError, match="no reply of the assistant"):
        one({"messages": turns[:2]})


words = st.sampled_from(["", "A", "1", "true", "x\n#### 1", "[", "1352 to 13", "stereotype", "assistant"])
keys = st.sampled_from(["role", "content", "text", "sentence", "gold_label", "subject", "indirect_object"])
values = st.recursive(
    words | st.none() | st.integers(-1, 4),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(keys, inner, max_size=3),
    max_leaves=5,
)


@settings(max_examples=300)
@given(st.sampled_from(LAYOUTS).flatmap(lambda one: st.fixed_dictionaries(dict.fromkeys(one.fields.split(), values))))
def test_any_values_under_known_fields_give_a_row_or_a_clear_error(row):
    with suppress(InputError):
        assert all(one(row).answers)
