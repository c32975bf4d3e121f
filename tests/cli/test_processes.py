"""Real processes: killed at random moments, and working in twos on loopback."""

import json
import os
import random
import signal
import socket
import subprocess
import sys
import time

import numpy as np
import pytest

import wirework as ww

# The command line, saving its state after every batch. Tests run as a background job inherit an ignored Ctrl-C.
EAGER = """
import signal
from wirework.cli.main import main
from wirework.runtime import resume

signal.signal(signal.SIGINT, signal.default_int_handler)
resume.SAVE_SECONDS = 0
main()
"""


def wait_for(condition, process):
    deadline = time.monotonic() + 120
    while not condition():
        assert process.poll() is None, "the process ended first"
        assert time.monotonic() < deadline
        time.sleep(0.005)


def test_a_run_that_is_killed_or_interrupted_resumes_and_ends_as_an_unbroken_one(tiny_folder, tmp_path):
    run, draw = tmp_path / "run", random.Random(0)
    arguments = ["stability", tiny_folder, "addition", "--by=carry", "--limit=600", "--batch-tokens=1", "--out", run]
    state = run / ".partial"
    for stop in (signal.SIGKILL, signal.SIGINT):
        before = state.stat().st_mtime_ns if state.exists() else 0
        with subprocess.Popen([sys.executable, "-c", EAGER, *arguments], stderr=subprocess.PIPE, text=True) as process:
            wait_for(lambda before=before: state.exists() and state.stat().st_mtime_ns > before, process)
            time.sleep(draw.uniform(0, 0.3))
            process.send_signal(stop)
            said = process.stderr.read()
            assert "Traceback" not in said and ("the same command goes on" in said) == (stop == signal.SIGINT)
        assert process.returncode in (-signal.SIGKILL, 130)
    with pytest.raises(ww.InputError, match="has not finished"):
        ww.load(run)
    (run / "..partial.0123abcd.tmp").touch()  # as a kill in the midst of a write leaves
    resumed, whole = (ww.stability(tiny_folder, "addition", by="carry", limit=600, out=out) for out in (run, None))
    np.testing.assert_allclose(resumed.circuit.scores, whole.circuit.scores, atol=1e-6)
    assert resumed.interval == pytest.approx(whole.interval, abs=1e-3)
    assert not [file for file in run.iterdir() if "partial" in file.name]


MEMBER = """
import os, sys, wirework as ww
from wirework.cli.main import main

model, rank = sys.argv[1], os.environ["RANK"]
for arguments in (
    "stability addition --by carry --limit 90 --batch-tokens 60 --out run --json",
    "find addition --limit 3 --faithfulness 0.5 --out one-chunk.circuit --json",
    "find addition --method acdc --out refused.circuit",
):
    name, *rest = arguments.split()
    try:
        main([name, model, *rest])
    except SystemExit as stop:
        print("exit", stop.code or 0, file=sys.stderr, flush=True)

def dying(logits, answer, wrong):
    return os._exit(9) if rank == "1" else logits.sum()

ww.find(model, "addition", metric=dying)
"""


def test_two_processes_give_one_processs_result_only_one_writes_and_a_death_ends_the_job(tiny_folder, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as free:
        shared = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1]), "WORLD_SIZE": "2"}
    folders, members = [tmp_path / "main", tmp_path / "other"], []
    for rank, folder in enumerate(folders):
        folder.mkdir()
        own = {**os.environ, **shared, "RANK": str(rank), "LOCAL_RANK": str(rank), "OMP_NUM_THREADS": "1"}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        members.append(subprocess.Popen([sys.executable, "-c", MEMBER, tiny_folder], cwd=folder, env=own, **pipes))
    (printed, errors), (silence, _) = (member.communicate(timeout=180) for member in members)

    assert [line for line in errors.splitlines() if line.startswith("exit")] == ["exit 0", "exit 0", "exit 2"], errors
    assert [member.returncode for member in members] == [1, 9]
    assert (silence, list(folders[1].iterdir())) == ("", [])
    alone = ww.stability(tiny_folder, "addition", by="carry", limit=90)
    assert json.loads(printed.splitlines()[0])["interval"] == pytest.approx(alone.interval, abs=1e-3)
    np.testing.assert_allclose(ww.load(folders[0] / "run").circuit.scores, alone.circuit.scores, atol=1e-6)
    few = ww.find(tiny_folder, "addition", limit=3, faithfulness=0.5)
    assert np.array_equal(ww.load(folders[0] / "one-chunk.circuit").kept, few.kept)
