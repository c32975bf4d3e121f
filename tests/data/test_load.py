import datasets
import pytest

from wirework.data.load import load_task
from wirework.errors import InputError

ROWS = [{"prompt": f"Row {n}", "answer": n} for n in range(200)]


def one(row, **options):
    return load_task([row], **options).examples[0]


def test_a_limit_takes_a_seeded_sample_in_file_order():
    def kept(seed):
        return [int(row.answers[0]) for row in load_task(ROWS, limit=20, seed=seed).examples]

    assert kept(0) == kept(0) == sorted(set(kept(0))) != kept(1)
    assert len(kept(0)) == 20
    assert max(kept(0)) > 100


def test_a_bad_row_is_refused_even_when_the_sample_would_leave_it_out():
    with pytest.raises(InputError, match="row 201"):
        load_task([*ROWS, {"prompt": "x", "answer": ""}], limit=1)


def test_a_task_passes_through_and_can_be_sampled():
    task = load_task(ROWS)
    assert load_task(task, limit=999) == task
    assert load_task(task, limit=5) == load_task(ROWS, limit=5)


def test_other_spellings_mean_the_same():
    ours = {"prompt": "It is", "answer": "a", "wrong": "b", "counterfactual": "It was"}
    theirs = {"clean": "It is", "answers": ["a"], "wrong_answers": ["b"], "corrupted": "It was"}
    row = one(ours)
    assert (row.answers, row.wrong, row.counterfactual, row.passage) == (("a",), ("b",), "It was", None)
    assert one(theirs) == row


def test_columns_map_nested_names_and_lists():
    row = {"Text": "It is", "meta": {"gold": "a", "topic": "t"}, "foils": '["b", "c"]'}
    row = one(row, columns={"prompt": "text", "answer": "meta.gold", "wrong_answers": "foils"})
    assert (row.prompt, row.answers, row.wrong, row.columns) == (
        "It is",
        ("a",),
        ("b", "c"),
        {"meta.topic": "t"},
    )


@pytest.mark.parametrize("answer", ["dog", "B"])
def test_the_other_choices_are_the_wrong_answers(answer):
    row = one({"prompt": "A", "choices": ["cat", "dog", "cow"], "answer": answer})
    assert (row.answers, row.wrong) == (("dog",), ("cat", "cow"))


def test_a_folder_is_read_whole_with_a_file_column(tmp_path):
    (tmp_path / "b.csv").write_text("prompt,answer\nx,1\n")
    (tmp_path / "a.jsonl").write_text('{"prompt": "y", "answer": "2"}')
    (tmp_path / "README.txt").write_text("Notes")
    task = load_task(str(tmp_path))
    assert task.name == str(tmp_path)
    assert [(row.prompt, row.columns["file"]) for row in task.examples] == [("y", "a.jsonl"), ("x", "b.csv")]


def test_a_hub_name_may_give_a_config_and_a_split(monkeypatch):
    def load_dataset(name, config, split):
        splits = datasets.DatasetDict(train=datasets.Dataset.from_list(ROWS), test=datasets.Dataset.from_list(ROWS[:3]))
        assert (name, config) == ("someone/set", "all" if split else None)
        return splits[split] if split else splits

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    assert len(load_task("someone/set:all:test").examples) == 3
    with pytest.raises(InputError, match="splits train, test"):
        load_task("someone/set")


@pytest.mark.parametrize(
    ("data", "options", "cause"),
    [
        ("greater_than", {}, "Did you mean 'greater-than'"),
        ("nowhere/rows.csv", {}, "no such file or folder"),
        ([], {}, "no rows"),
        (3, {}, "not int"),
        (ROWS, {"limit": 0}, "limit"),
        (ROWS, {"columns": {"prompt": "text"}}, "no 'text' column.*prompt, answer"),
        (ROWS, {"columns": {"text": "prompt"}}, "Our name comes first"),
        ([{"prompt": "a", "answer": "b", "wrong": " b"}], {}, "both a right and a wrong"),
        ([{"prompt": "a", "answer": 1, "choices": ["x", "y"]}], {}, "from 0 or from 1"),
    ],
)
def test_what_cannot_be_loaded_is_refused_with_the_cause(data, options, cause):
    with pytest.raises(InputError, match=cause):
        load_task(data, **options)
