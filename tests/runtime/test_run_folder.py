import json

import numpy as np
import pytest

from wirework.errors import InputError
from wirework.runtime.run_folder import RunFolder


def folder_in(path, job="stability"):
    return RunFolder(path, job, draw=lambda result, page: page.write_text(f"page of {result}"))


def test_a_run_resumes_until_it_is_finished_and_then_leaves_only_its_result(tmp_path):
    folder, settings = folder_in(tmp_path / "run"), {"method": "eap", "seed": 0}
    with pytest.raises(KeyboardInterrupt), folder.held(settings), folder.resume(settings).saving() as keep:
        keep({"done": np.array(3)})
        raise KeyboardInterrupt
    assert folder.resume({**settings, "seed": 1}).load() == {}
    with folder.held(settings):
        assert folder.resume(settings).load() == {"done": 3}
        folder.finish(7, lambda result, path: (path / "result.json").write_text(json.dumps(result)))
    kept = {file.name for file in folder.path.iterdir()} - {".lock"}
    assert kept == {"run.json", "result.json", "report.html"}
    assert (folder.path / "report.html").read_text() == "page of 7"


def test_another_run_is_refused_with_what_differs(tmp_path):
    with folder_in(tmp_path).held({"method": "eap", "seed": 0}):
        with pytest.raises(InputError, match="Another run is writing"), folder_in(tmp_path).held({"seed": 0}):
            pass
        with pytest.raises(InputError, match="seed was 0, now 1"):
            folder_in(tmp_path).check({"seed": 1})
        with pytest.raises(InputError, match="holds a stability run"):
            folder_in(tmp_path, "skills").check({})
