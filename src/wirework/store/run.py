"""A run folder: its settings in `run.json`, then whatever the job writes."""

import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from wirework.errors import InputError, option
from wirework.store.arrays import require_format
from wirework.store.atomic import write_json
from wirework.store.earlier import comparable, is_earlier, same_setting

FORMAT = 1
PAGE = "report.html"


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is cut off or damaged ({error}).") from error


@contextmanager
def read_result(path: Path) -> Iterator[Any]:
    """Yield the JSON file that a run writes last. If the block cannot build a result from it, it is damaged."""
    if not path.exists():
        raise InputError(f"The run in {path.parent} has not finished. Run its command again to resume it.")
    stored = read_json(path)
    try:
        yield stored
    except (KeyError, TypeError) as error:
        raise InputError(f"{path} is damaged ({error}).") from error


def read_run(folder: Path) -> tuple[str, dict[str, Any]]:
    """Return the job that a folder holds, and its settings."""
    path = folder / "run.json"
    if not path.is_file():
        raise InputError(f"{folder} is not a run folder: it has no run.json.")
    header = read_json(path)
    require_format(path, header, "run", FORMAT)
    if not isinstance(header.get("job"), str) or not isinstance(header.get("settings"), dict):
        raise InputError(f"{path} is damaged: it names no job or no settings.")
    return header["job"], header["settings"]


def was_begun_earlier(folder: Path) -> bool:
    """Return whether the folder holds a training run that release 0.1.0 began."""
    return (folder / "run.json").exists() and is_earlier(read_run(folder)[1])


def require_free(folder: Path, job: str, settings: Mapping[str, Any]) -> None:
    """Refuse a folder that holds anything but this same run. Some of the settings are enough to ask."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is a file. Give a folder for the run.")
    if not (folder / "run.json").exists():
        if folder.is_dir() and _visible(folder):
            raise InputError(f"{folder} holds other files. Give a new or empty folder.")
        return
    held_job, held = read_run(folder)
    if held_job != job:
        raise InputError(f"{folder} holds a {held_job} run. Give another folder.")
    wanted = json.loads(json.dumps(comparable(settings, held)))
    changed = [key for key, new in wanted.items() if not same_setting(key, held, new)]
    if len(changed) > 1 and "token_fingerprint" in changed:  # the others say why the tokens differ
        changed.remove("token_fingerprint")
    changes = [f"{key} was {held.get(key)!r}, now {wanted[key]!r}" for key in changed]
    if changes:
        out = option("out")
        raise InputError(
            f"{folder} holds a run with other settings ({'; '.join(changes)}). Give another folder with {out}."
        )


@contextmanager
def open_run(folder: Path, job: str, settings: Mapping[str, Any]) -> Iterator[None]:
    """Hold a folder for this run alone. The lock dies with the process, so a kill leaves none behind."""
    require_free(folder, job, settings)
    with _locked(folder):
        require_free(folder, job, settings)  # another run may have come and gone before the lock
        is_new = not (folder / "run.json").exists()
        if not is_new:
            settings = comparable(settings, read_run(folder)[1])
        _write_run(folder, job, dict(settings))
        try:
            yield
        except InputError:
            if is_new and _visible(folder) == ["run.json"]:  # so the corrected command may have this folder
                (folder / "run.json").unlink()
            raise


def _visible(folder: Path) -> list[str]:
    return [file.name for file in folder.iterdir() if not file.name.startswith(".")]


def amend_run(folder: Path, changes: dict[str, Any]) -> None:
    """Change settings that are known to mean what they did, such as the path of a folder that has moved."""
    with _locked(folder):
        job, settings = read_run(folder)
        _write_run(folder, job, settings | changes)


def _write_run(folder: Path, job: str, settings: dict[str, Any]) -> None:
    write_json(folder / "run.json", {"kind": "run", "format": FORMAT, "job": job, "settings": settings})


@contextmanager
def _locked(folder: Path) -> Iterator[None]:
    lock = FileLock(folder / ".lock", timeout=0, thread_local=False)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except Timeout:
        raise InputError(f"Another run is writing to {folder}. Wait for it, or give another folder.") from None
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()
