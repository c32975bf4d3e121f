"""A file without some of its rows, against the same file written without them in the first place."""

import csv
import gzip
import io
import json

import pandas as pd
import pytest

from wirework.data.kept import KeptFile
from wirework.errors import InputError

ROWS = [{"prompt": f'Say "é{n}",\nplease \u2028', "answer": f"{n}.50"} for n in range(6)]


def as_csv(rows, **dialect):
    text = io.StringIO()
    writer = csv.DictWriter(text, ["prompt", "answer"], **dialect)
    writer.writeheader()
    writer.writerows(rows)
    return text.getvalue()


def as_lines(rows):
    return "".join(json.dumps(row, ensure_ascii=False) + "\r\n" for row in rows)


FORMS = {
    "rows.jsonl": lambda rows: as_lines(rows).encode("utf-8-sig"),
    "indented.jsonl": lambda rows: "".join(json.dumps(row, indent=1) + "\n\n" for row in rows).encode(),
    "rows.json": lambda rows: json.dumps(rows, indent=2).encode(),
    "rows.csv": lambda rows: as_csv(rows).encode(),
    "rows.tsv": lambda rows: ("\ufeff" + as_csv(rows, delimiter="\t")).encode("utf-16-be"),
    "rows.jsonl.gz": lambda rows: gzip.compress(as_lines(rows).encode()),
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("dropped", [[], [0, 3], [4, 5]])
def test_the_kept_rows_are_the_same_bytes(tmp_path, name, dropped):
    (tmp_path / name).write_bytes(FORMS[name](ROWS))
    KeptFile(tmp_path / name, tmp_path / f"kept-{name}", None, None).write(dropped)
    opened = gzip.decompress if name.endswith(".gz") else bytes
    expected = FORMS[name]([row for place, row in enumerate(ROWS) if place not in dropped])
    assert opened((tmp_path / f"kept-{name}").read_bytes()) == opened(expected) and len(list(tmp_path.iterdir())) == 2


def test_parquet_keeps_its_types(tmp_path):
    frame = pd.DataFrame(ROWS).assign(weight=pd.array(range(6), "int8"))
    frame.to_parquet(tmp_path / "rows.parquet", index=False)
    KeptFile(tmp_path / "rows.parquet", tmp_path / "kept.parquet", None, None).write([1])
    pd.testing.assert_frame_equal(pd.read_parquet(tmp_path / "kept.parquet"), frame.drop(1).reset_index(drop=True))


def test_no_file_of_the_users_is_written_over_and_rows_that_share_a_line_are_not_guessed_at(tmp_path):
    source, other = tmp_path / "rows.jsonl", tmp_path / "other.jsonl"
    source.write_text(" ".join(map(json.dumps, ROWS)))
    other.write_text(json.dumps(ROWS[0]))
    with pytest.raises(InputError, match="the rows themselves"):
        KeptFile(source, source, None, None)
    with pytest.raises(InputError, match="left alone"):
        KeptFile(source, other, None, None).write([1])
    with pytest.raises(InputError, match="cannot be cut apart"):
        KeptFile(source, tmp_path / "kept.jsonl", None, None).write([1])
    assert sorted(tmp_path.iterdir()) == [other, source] and other.read_text() == json.dumps(ROWS[0])
