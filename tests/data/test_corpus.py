import gzip

import pytest

from wirework.data.corpus import read_corpus
from wirework.errors import InputError

PASSAGES = ["The café shut, at last.", "It opened again."]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("plain.txt", "The café shut, at last.\n\n  It opened   again. \n".encode()),
        ("windows.txt", "The café shut, at last.\r\nIt opened again.".encode("utf-16")),
        ("packed.txt.gz", gzip.compress("\n".join(PASSAGES).encode(), mtime=0)),  # test ids must not vary
        ("rows.jsonl", b'{"text": "The caf\\u00e9 shut, at last."}\n{"text": ""}\n{"text": "It opened again."}'),
        ("rows.csv", 'id,Text\n1,"The café shut, at last."\n2,It opened again.\n'.encode()),
        ("column.csv", 'text\n"The café shut, at last."\nIt opened again.\n'.encode()),
        ("task.csv", 'prompt,answer\n"The café shut, at last.",x\nIt opened again.,y\n'.encode()),
    ],
)
def test_a_corpus_reads_the_same_however_it_was_saved(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert read_corpus(tmp_path / name) == read_corpus(tmp_path) == PASSAGES


def test_a_corpus_may_be_strings_or_rows_with_a_named_column():
    assert read_corpus(PASSAGES) == read_corpus([{"Body": x} for x in PASSAGES], {"text": "body"}) == PASSAGES


def test_wikitext_is_read_as_it_was_written(tmp_path):
    (file := tmp_path / "wiki.tokens").write_text(
        ' \n = Title = \n \n A well @-@ known ( 2 @.@ 5 m ) " tall " <unk> of Ann \'s , too . \n'
    )
    assert read_corpus(file) == ['A well-known (2.5 m) "tall"', "of Ann's, too."]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("empty.txt", b" \n", "has no text"),
        ("book.pdf", b"%PDF", "Save it as plain text"),
        ("binary.txt", b"abc\0\1\2defgh", "is not UTF-8 text"),
        ("rows.jsonl", b'{"text": "a"}\n{"body": "b"}', "line 2: has no 'text' column"),
    ],
)
def test_what_is_no_corpus_is_refused(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(InputError, match=message):
        read_corpus(tmp_path / name)
