"""Every job that reads a user's file refuses a code page, and reads it once it is named."""

import contextlib

import pytest

from wirework.data import decode

ROWS = "prompt,answer,original,background\n" + "".join(f"żółta {n},łódka {n},żółta {n},szara {n}\n" for n in range(60))
CONFIGS = {
    "grok.toml": "[data]\ntrain = 'rows.csv'",
    "forget.toml": "[model]\n[[tasks]]\ndata = 'rows.csv'\n[[tasks]]\ndata = 'ioi'",
}


class WasRead(BaseException):
    """Stops a job at its first row, since the rest of it is tested elsewhere."""


@pytest.mark.parametrize(
    "line",
    [
        "preview MODEL rows.csv",
        "stability MODEL rows.csv --out out",
        "watch MODEL --base MODEL --out out --task rows.csv",
        "watch MODEL --base MODEL --out out --prompts rows.csv",
        "watch MODEL --base MODEL --out out --probe rows.csv",
        "repair MODEL --base MODEL --out out --task rows.csv",
        "skills MODEL induction=rows.csv --out out",
        "skills MODEL icl-counting=rows.csv --out out",
        "skills MODEL mine=rows.csv --out out",
        "grok grok.toml --out out",
        "forget forget.toml --out out",
    ],
)
def test_the_encoding_reaches_the_reader(command, tiny_folder, tmp_path, monkeypatch, line):
    (tmp_path / "rows.csv").write_bytes(ROWS.encode("cp1250"))
    for name, text in CONFIGS.items():
        (tmp_path / name).write_text(text)
    arguments = [tiny_folder if word == "MODEL" else word for word in line.split()]
    refused = command(*arguments)
    assert refused.code == 2 and "rows.csv, line 2: is not UTF-8" in refused.err and "--encoding" in refused.err

    read = []

    def stop_once_read(path, encoding):
        read.append("".join(decode.read_pieces(path, encoding)))
        raise WasRead

    monkeypatch.setattr("wirework.data.readers.read_pieces", stop_once_read)
    with contextlib.suppress(WasRead):
        command(*arguments, "--encoding", "cp1250")
    assert read == [ROWS]


def test_a_circuit_remembers_the_encoding_of_its_rows(command, tiny_folder, tmp_path):
    (tmp_path / "rows.csv").write_bytes(ROWS.encode("cp1250"))
    assert command("find", tiny_folder, "rows.csv", "--encoding", "cp1250", "--limit", 4, "--out", "c").code == 0
    assert command("evaluate", "c", "rows.csv", "--limit", 4).code == 0
