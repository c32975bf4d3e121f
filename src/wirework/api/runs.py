"""Run folders with their pages, and the life of a job that measures one model on one probe."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from wirework.inputs.declared import PathLike
from wirework.inputs.options import Options
from wirework.inputs.probe import Probe
from wirework.model.anatomy import HookedModel
from wirework.model.load import Source
from wirework.runtime.run_folder import RunFolder
from wirework.runtime.runtime import Runtime


def run_folder(job: str, out: PathLike | None, runtime: Runtime) -> RunFolder:
    return RunFolder(None if out is None else Path(out), job, runtime.processes, _draw_page)


def _draw_page(result: Any, path: Path) -> None:
    from wirework.api.reports import report  # matplotlib is slow to import

    report(result, out=path)


@dataclass(frozen=True)
class OpenRun:
    model: HookedModel
    runtime: Runtime
    folder: RunFolder


@contextmanager
def running(
    job: str, source: Source, probe: Probe, options: Options, settings: Mapping[str, Any], out: PathLike | None
) -> Iterator[OpenRun]:
    """Load the model and hold the folder. Another run's folder is refused before the weights load."""
    settings = {**probe.settings, **settings}
    with options.running() as runtime:
        folder = run_folder(job, out, runtime)
        folder.check(settings)
        model = options.model(source, probe.encoder.tokenizer)
        if out is not None:
            settings |= model.identity()
        if probe.resumable:
            runtime = runtime.resuming(folder.resume(settings))
        with folder.held(settings):
            yield OpenRun(model, runtime, folder)
