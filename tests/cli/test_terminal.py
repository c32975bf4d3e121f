import io
import sys

import pytest

from wirework.cli.main import main


@pytest.mark.parametrize("encoding", ["ascii", "cp1252"])
def test_what_the_terminal_cannot_encode_is_spelt_out(tiny_folder, tmp_path, monkeypatch, encoding):
    rows = tmp_path / "地.csv"
    rows.write_text("prompt,answer\n法国的首都是,巴黎\n日本的首都是,东京\n", encoding="utf-8")
    for name in ("stdout", "stderr"):
        monkeypatch.setattr(sys, name, io.TextIOWrapper(io.BytesIO(), encoding, write_through=True))
    with pytest.raises(SystemExit) as stop:
        main(["preview", str(tiny_folder), str(rows)])
    assert not stop.value.code
    assert b"\\u5730.csv: 2 rows" in sys.stdout.buffer.getvalue()
