import errno
import os

import numpy as np
import pytest

from wirework.errors import InputError
from wirework.runtime.resume import Resume
from wirework.store.atomic import write_text
from wirework.store.run import open_run


def test_a_full_disk_leaves_the_old_file_whole(tmp_path, monkeypatch):
    write_text(tmp_path / "a", "old")

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(InputError, match="No space left"):
        write_text(tmp_path / "a", "new")
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a", "old")]


def test_two_runs_cannot_hold_one_folder(tmp_path):
    with open_run(tmp_path, "job", {}), pytest.raises(InputError, match="Another run"), open_run(tmp_path, "job", {}):
        pass
    with open_run(tmp_path, "job", {}):
        assert (tmp_path / "run.json").exists()


@pytest.mark.parametrize(("job", "seed", "cause"), [("job", 1, "seed was 0, now 1"), ("other", 0, "holds a job run")])
def test_a_folder_with_another_run_is_never_overwritten(tmp_path, job, seed, cause):
    with open_run(tmp_path, "job", {"seed": 0}):
        before = (tmp_path / "run.json").read_bytes()
    with pytest.raises(InputError, match=cause), open_run(tmp_path, job, {"seed": seed}):
        pass
    assert (tmp_path / "run.json").read_bytes() == before


def test_a_folder_with_the_users_own_files_is_refused(tmp_path):
    (tmp_path / "report.html").write_text("mine")
    with pytest.raises(InputError, match="holds other files"), open_run(tmp_path, "job", {}):
        pass


def test_state_is_picked_up_only_under_the_same_settings_and_only_if_whole(tmp_path):
    resume = Resume.of(tmp_path / "state", {"seed": 0})
    with resume.saving() as keep:
        keep({"done": np.array(3)})
    assert resume.load() == {"done": 3}
    assert Resume.of(tmp_path / "state", {"seed": 1}).load() == {}
    resume.path.write_bytes(resume.path.read_bytes()[:-2])
    assert resume.load() == {}
