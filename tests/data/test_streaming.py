"""A file is read a row at a time, once, and only the sample is held."""

import csv
import json
import tracemalloc
from pathlib import Path
from random import Random

import pandas as pd
import pytest

from wirework.data.load import load_task, load_training_rows
from wirework.data.prompts import read_prompts
from wirework.errors import InputError

LONG = 'a "long" row, ' + "x" * 30_000


def save(path, rows):
    if path.suffix == ".jsonl":
        path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    elif path.suffix == ".json":
        path.write_text(json.dumps(rows))
    elif path.suffix == ".parquet":
        pd.DataFrame(rows).to_parquet(path, compression=None, row_group_size=50)
    elif path.suffix == ".txt":
        path.write_text("".join(row["text"] + "\n" for row in rows))
    else:
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter="\t" if path.suffix == ".tsv" else ",")
            writer.writeheader()
            writer.writerows(rows)
    return path


def answered(n):
    return {"prompt": f"{n} {LONG}", "answer": "a"}


def judged(n):
    return {"prompt": f"{n // 2} {LONG}", "completion": "ab"[n % 2], "label": bool(n % 2)}


def plain(n):
    return {"text": f"{n} {LONG}"}


@pytest.mark.parametrize(
    ("name", "row", "read"),
    [
        *((f"a.{kind}", answered, load_task) for kind in ("jsonl", "json", "csv", "tsv", "parquet")),
        ("a.jsonl", judged, load_task),
        ("a.jsonl", plain, load_training_rows),
        ("a.jsonl", answered, read_prompts),
    ],
)
def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch, name, row, read):
    monkeypatch.setattr("wirework.data.readers.delimited._ROWS_TO_JUDGE_QUOTES", 50)
    peaks = []
    for count in (300, 600):
        path = save(tmp_path / name, [row(n) for n in range(count)])
        tracemalloc.start()
        read(path, limit=4)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 300 * len(LONG) / 4


def test_the_limit_on_rows_is_on_those_that_are_kept(monkeypatch):
    monkeypatch.setattr("wirework.data.load.MAX_ROWS", 10)
    rows = [{"prompt": f"Row {n}", "answer": n} for n in range(30)]
    assert len(load_task(rows, limit=10).examples) == 10
    with pytest.raises(InputError, match=r"limit of 10 rows.*limit="):
        load_task(rows)


def test_the_samples_by_which_stored_runs_resume_do_not_move():
    rows = [{"prompt": f"Row {n}", "answer": n} for n in range(200)]
    assert [int(row.answers[0]) for row in load_task(rows, limit=5, seed=1).examples] == [92, 117, 175, 176, 177]
    texts = [f"Text {n}" for n in range(200)]
    assert load_training_rows(texts, limit=5, seed=1) == Random(1).sample(texts, 5)


@pytest.mark.parametrize("read", [read_prompts, load_training_rows])
@pytest.mark.parametrize(("name", "row"), [("a.json", answered), ("a.jsonl", plain), ("a.txt", plain)])
def test_a_file_of_prompts_or_of_a_task_is_opened_once(tmp_path, monkeypatch, read, name, row):
    path = save(tmp_path / name, [row(n) for n in range(3)])
    opened, plain_open = [], Path.open
    monkeypatch.setattr(Path, "open", lambda self, *more: opened.append(self) or plain_open(self, *more))
    read(path, limit=2)
    assert opened == [path]


def test_a_fault_far_down_a_json_file_is_named_by_its_line(tmp_path):
    path = save(tmp_path / "a.jsonl", [answered(n) for n in range(60)])
    path.write_text(path.read_text().replace('{"prompt": "50 ', '{prompt: "50 '))
    with pytest.raises(InputError, match=r"line 51: is not valid JSON .*at 'prompt: "):
        load_task(path)
