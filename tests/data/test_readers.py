import csv
import datetime
import gzip
import io
import json
import subprocess
import sys
from contextlib import suppress

import datasets
import openpyxl
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from wirework.data.decode import read_text
from wirework.data.load import load_task
from wirework.errors import InputError, WireworkWarning

pytestmark = pytest.mark.filterwarnings("ignore::wirework.errors.WireworkWarning")
reuse_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=60)

HEADER = ["prompt", "answer", "topic"]
ROWS = [
    ["Agent", "007", "film"],
    ['He said "one, two;\nthree" and', "NA", "café"],
    ["That is", "true", ""],
    ["The capital is", " Paris", "places"],
]
DICTS = [dict(zip(HEADER, row, strict=True)) for row in ROWS]


def table(rows, **dialect):
    out = io.StringIO()
    csv.writer(out, lineterminator="\n", **dialect).writerows(rows)
    return out.getvalue()


def workbook(**sheets):
    book, out = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(out)
    return out.getvalue()


def seen(task):
    return [[row.prompt, *row.answers, *row.columns.values()] for row in task.examples]


@pytest.fixture
def read(tmp_path):
    def read(name, content, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return load_task(tmp_path / name, **options)

    return read


CSV = table([HEADER, *ROWS])
JSONL = "".join(json.dumps(row) + "\n" for row in DICTS)
SAVED = {
    "clean.csv": CSV,
    "semicolons.csv": table([HEADER, *ROWS], delimiter=";"),
    "tabs.TSV": table([HEADER, *ROWS], delimiter="\t"),
    "bom.csv": CSV.encode("utf-8-sig"),
    "utf16.txt": CSV.encode("utf-16"),
    "windows.csv": CSV.replace("\n", "\r\n"),
    "mac.csv": CSV.replace("\n", "\r"),
    "title.csv": "My questions\nExported,today\n\n" + CSV,
    "sep.csv": "sep=,\n" + CSV,
    "gaps.csv": table([HEADER, ROWS[0], [], ["", "", ""], [" "], *ROWS[1:]]),
    "joined.csv": table([HEADER, ROWS[0], HEADER, *ROWS[1:]]),
    "index.csv": pd.DataFrame(DICTS).to_csv(),
    "case.csv": table([["Prompt ", "ANSWER", "Topic"], *ROWS]),
    "trailing.csv": table([*row, ""] for row in [HEADER, *ROWS]),
    "packed.csv.gz": gzip.compress(CSV.encode(), mtime=0),
    "lines.jsonl": JSONL,
    "lines.json": JSONL,
    "array.jsonl": json.dumps(DICTS, indent=2),
    "by-id.json": json.dumps({f"id{n}": row for n, row in enumerate(DICTS)}),
    "pretty.jsonl": "\n".join(json.dumps(row, indent=2) for row in DICTS),
    "wrapped.json": json.dumps({"version": 1, "rows": DICTS}),
    "fenced.csv": f"```csv\n{CSV}```",
    "fenced.jsonl": f"```json\n{JSONL}```\n",
    "frame.parquet": pd.DataFrame(DICTS, index=[7, 3, 5, 1]).to_parquet(),
    "book.xlsx": workbook(notes=[["About this file"]], rows=[["Title"], [], HEADER, *ROWS]),
}


@pytest.mark.parametrize("name", SAVED)
def test_however_a_table_was_saved_its_values_stay_as_typed(read, name):
    assert seen(read(name, SAVED[name])) == ROWS


def test_a_line_break_that_excel_escaped_is_one(read):
    assert seen(read("a.xlsx", workbook(rows=[["prompt", "answer"], ["a_x000D_\nb", "c"]]))) == [["a\nb", "c"]]


def test_rows_in_memory_and_saved_datasets_read_like_files(tmp_path):
    datasets.Dataset.from_list(DICTS).save_to_disk(tmp_path)
    frame = pd.DataFrame(DICTS).replace("", None)
    for data in (DICTS, frame, datasets.Dataset.from_list(DICTS).with_format("numpy"), tmp_path):
        assert seen(load_task(data)) == ROWS


@pytest.mark.parametrize("name", ["title.csv", "joined.csv", "book.xlsx"])
def test_a_guess_or_an_omission_is_announced(read, name):
    with pytest.warns(WireworkWarning, match=name):
        read(name, SAVED[name])


@pytest.mark.parametrize("prompt", ["It\xa0is", "Cafe\u0301"])
def test_characters_that_only_look_plain_are_kept_with_a_warning(read, prompt):
    with pytest.warns(WireworkWarning, match="line 2: .*other tokens"):
        assert seen(read("a.csv", f"prompt,answer\n{prompt},b")) == [[prompt, "b"]]


def test_a_headerless_mmlu_file_may_have_a_title_and_options_that_look_like_a_header(read):
    task = read("a.csv", "My questions\n\nWhich?,input,output,answer,prompt,B\n")
    assert seen(task) == [["Which?\nA. input\nB. output\nC. answer\nD. prompt\nAnswer:", "B"]]


def test_spaces_after_every_separator_are_not_part_of_the_values(read):
    assert seen(read("a.csv", 'prompt, answer\nOne, "two, three"\n')) == [["One", "two, three"]]


def test_bare_quotes_in_a_tab_separated_file_do_not_merge_rows(read):
    assert seen(read("a.tsv", 'prompt\tanswer\n"Go\ton\nStop"\tnow\n')) == [['"Go', "on"], ['Stop"', "now"]]


def test_json_numbers_and_booleans_stay_as_typed(read):
    task = read("a.jsonl", '{"prompt": "a", "answer": 1.50, "n": 0, "flag": true}')
    assert seen(task) == [["a", "1.50", "0", "true"]]


@pytest.mark.parametrize("cell", ['["a", "b"]', "['a', 'b']", "['a' 'b']"])
def test_a_cell_is_a_list_only_under_a_plural_header(read, cell):
    assert seen(read("a.csv", table([["prompt", "answers"], ["x", cell]]))) == [["x", "a", "b"]]
    assert seen(read("a.csv", table([["prompt", "answer"], ["x", cell]]))) == [["x", cell]]


BAD = {
    "empty.csv": ("", "the file is empty"),
    "header.csv": ("prompt,answer\n", "no rows"),
    "column.csv": ("text,answer\na,b\n", "line 2: has no 'prompt' column.*text, answer.*columns="),
    "headless.csv": ("One,two\nThree,four\n", "line 1: should be a header.*One, two"),
    "blank.csv": ('prompt,answer\n"a\nb",c\nd, \n', "line 4: the answer is empty"),
    "comma.csv": ("prompt,answer\nOne, two,three\n", "line 2: has 3 cells"),
    "short.csv": ("prompt,answer,topic\na,b\n", "line 2: has 2 cells"),
    "quote.csv": ('prompt,answer\na,"b\nc,d\n', "line 2: a quote is not closed"),
    "twice.csv": ("prompt,answer,Answer\na,b,c\n", "two columns are named 'answer'"),
    "either.csv": ("question,input,answer\na,b,c\n", "question and input could each be the prompt"),
    "long.csv": ("prompt,answer\n" + "a" * 4_000_001 + ",b\n", "line 2: .*limit"),
    "cut.csv": ("prompt,answer\nThé,café".encode()[:-1], "line 2: .*Save the file as UTF-8"),
    "stray.csv": ("prompt,answer\nLe café est très,bon\n".encode() + b"It\x92s,x\n", "line 3: is not UTF-8"),
    "mixed.csv": ("prompt,answer\n法国的首都是,巴黎\n".encode() + b"caf\xe9,x\n", "line 3: .*Save the file as UTF-8"),
    "nul.csv": ("prompt,answer\na,b\0\n", "line 2: has a NUL"),
    "error.xlsx": (workbook(rows=[["prompt", "answer"], ["a", "#N/A"]]), "row 2: 'answer' is the spreadsheet error"),
    "plain.jsonl": ('{"text": "The cat sat."}', "Plain text has no answer to score"),
    "plain.txt": ("The cat sat.\nThe dog ran.", "Plain text has no answer to score"),
    "neither.jsonl": ('{"q": "a", "r": "b"}', 'columns={"prompt": "NAME", "answer": "NAME"}'),
    "cut.json": (json.dumps(DICTS)[:-1], "never closed"),
    "two.json": (json.dumps(DICTS) * 2, "more after the list"),
    "cut.jsonl": (JSONL[:-9], "line 4: is not valid JSON"),
    "scalar.jsonl": (JSONL + "3\n", "line 5: a row needs named fields"),
    "repeat.jsonl": ('{"prompt": "a", "answer": "b", "answer": "c"}', "line 1: .*two different values"),
    "deep.json": ("[" * 100_000, "nested deeper"),
    "null.json": ('[{"prompt": "a", "answer": null}]', "row 1: the answer is empty"),
    "half.jsonl": ('{"prompt": "\\ud800", "answer": "b"}', "surrogate"),
    "cut.csv.gz": (SAVED["packed.csv.gz"][:30], "cut off"),
    "cut.parquet": (SAVED["frame.parquet"][:-20], "not a whole Parquet"),
    "cut.xlsx": (SAVED["book.xlsx"][:500], "not a whole Excel"),
}


@pytest.mark.parametrize("name", BAD)
def test_bad_input_is_refused_with_file_row_and_cause(read, name):
    content, cause = BAD[name]
    with pytest.raises(InputError, match=f"{name}.*{cause}"):
        read(name, content)


def test_the_size_limit_applies_to_what_a_gzip_file_unpacks_to(tmp_path):
    (tmp_path / "a.gz").write_bytes(gzip.compress(b"a" * 2**21))
    with pytest.raises(InputError, match="limit of 1 MB"):
        read_text(tmp_path / "a.gz", max_bytes=2**20)


def test_a_missing_library_names_the_extra(read, monkeypatch):
    monkeypatch.setitem(sys.modules, "openpyxl", None)
    with pytest.raises(InputError, match=r"wirework\[data\]"):
        read("a.xlsx", SAVED["book.xlsx"])


def test_loading_imports_no_heavy_library():
    heavy = "{'torch', 'transformers', 'datasets', 'pandas', 'pyarrow', 'openpyxl'}"
    code = f"import sys, wirework.data.load, wirework.data.subtasks; assert not {heavy} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


cells = st.text(st.sampled_from("ab07 ,;|\t\n\"'[]\\é字\x85\u2028"), min_size=1).filter(str.strip)


@reuse_folder
@given(
    rows=st.lists(st.lists(cells, min_size=2, max_size=2), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_whatever_is_written_is_read_back(read, rows, separator, encoding):
    assert seen(read("a.csv", table([HEADER[:2], *rows], delimiter=separator).encode(encoding))) == rows
    lines = [json.dumps({"prompt": prompt, "answer": answer}, ensure_ascii=False) for prompt, answer in rows]
    assert seen(read("a.jsonl", "\n".join(lines).encode(encoding))) == rows


@settings(reuse_folder, max_examples=250)
@given(name=st.sampled_from(list(SAVED)), at=st.floats(0, 1), cut=st.integers(0, 40), junk=st.binary(max_size=6))
def test_a_damaged_file_gives_a_result_or_a_clear_error(read, name, at, cut, junk):
    content = SAVED[name].encode() if isinstance(SAVED[name], str) else SAVED[name]
    start = int(at * len(content))
    with suppress(InputError):
        assert read(name, content[:start] + junk + content[start + cut :]).examples


def test_pandas_default_json_reads_as_its_rows(tmp_path):
    rows = [{"prompt": f"row {n}", "answer": "007"} for n in range(11)]
    pytest.importorskip("pandas").DataFrame(rows).to_json(tmp_path / "rows.json")
    assert load_task(tmp_path / "rows.json").fingerprint == load_task(rows).fingerprint


def test_only_a_json_value_that_is_held_whole_has_a_limit_on_its_parts(read, monkeypatch):
    monkeypatch.setattr("wirework.data.readers.json_rows.MAX_VALUES", 300_000)
    row = {"prompt": 'say "a", [b], {c};' * 100_000, "answer": "d"}
    assert seen(read("a.json", json.dumps([row]))) == [list(row.values())]
    with pytest.raises(InputError, match="limit of 300,000 values"):
        read("a.json", json.dumps({"rows": [[]] * 200_000}))


def test_a_table_with_no_header_is_read_by_position_whatever_its_file_is_called(read):
    content = '"Good," I said, twice\t1\nCold, late, dear\t0\nFine\t1\n'
    with pytest.raises(InputError, match='"sentence": "#1", "polarity": "#2"'):
        read("yelp_labelled.txt", content.partition("\n")[2])
    rows = [['"Good," I said, twice', "1"], ["Cold, late, dear", "0"], ["Fine", "1"]]
    assert seen(read("a.txt", content, columns={"prompt": "#1", "answer": "#2"})) == rows
    reviews = read("a.txt", content, columns={"sentence": "#1", "polarity": "#2"}).examples
    assert [(row.text, *row.answers) for row in reviews[1:]] == [("Cold, late, dear", "negative"), ("Fine", "positive")]


def test_a_first_bare_quote_far_down_a_tab_separated_file_merges_no_rows(read):
    task = read("a.tsv", "prompt\tanswer\n" + f"{'a' * 100_000}\tb\n" * 20 + '"Go\ton\nStop"\tnow\n')
    assert seen(task)[20:] == [['"Go', "on"], ['Stop"', "now"]]


def test_a_column_that_nothing_uses_may_be_long_or_an_error(read):
    long, limit = "a" * 4_000_001, csv.field_size_limit()
    assert seen(read("a.csv", table([HEADER, ["p", "a", long]]))) == [["p", "a", long]]
    assert seen(read("a.jsonl", json.dumps({"prompt": "p", "answer": "a", "raw": long}))) == [["p", "a", long]]
    assert seen(read("a.xlsx", workbook(rows=[HEADER, ["p", "a", "#REF!"]]))) == [["p", "a", "#REF!"]]
    assert csv.field_size_limit() == limit


def test_a_file_of_one_conversation_is_told_from_a_list_of_them(read):
    said = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Hello"}]
    assert len(read("a.json", json.dumps({"conversations": said})).examples) == 1
    assert len(read("a.json", json.dumps({"conversations": [{"messages": said}] * 3})).examples) == 3


def formatted(value, code, cell="B2"):
    book, out = openpyxl.Workbook(), io.BytesIO()
    book.active.append(HEADER if cell == "C2" else HEADER[:2])
    book.active.append(["It is", "so"])
    book.active[cell] = value
    book.active[cell].number_format = code
    book.save(out)
    return out.getvalue()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("value", "code", "text"),
    [
        (7, "0", "7"),
        (1.5, "General", "1.5"),
        ("007", "@", "007"),
        (0.1 + 0.2, "General", "0.3"),
        (datetime.date(2020, 1, 2), "yyyy-mm-dd", "2020-01-02"),
    ],
)
def test_a_cell_that_shows_its_own_value_is_read(read, value, code, text):
    assert seen(read("a.xlsx", formatted(value, code))) == [["It is", text]]


@pytest.mark.parametrize(
    ("value", "code"), [(0.25, "0%"), (2.5, "0"), (7, "000"), (datetime.date(2020, 1, 2), "d mmm yyyy")]
)
def test_a_cell_that_may_show_other_text_is_refused_unless_it_only_groups_rows(read, value, code):
    with pytest.raises(InputError, match=f"row 2: 'answer' holds {value} in the format {code}.*CSV UTF-8"):
        read("a.xlsx", formatted(value, code))
    assert seen(read("a.xlsx", formatted(value, code, "C2"))) == [["It is", "so", str(value)]]
