import shlex
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import wirework
from wirework.cli.flags import with_options
from wirework.cli.shared import AsJson, DataName, ModelName, is_main_process, say, show
from wirework.discovery.settings import METHOD_NAMES, MethodSettings
from wirework.inputs.declared import settings_of

FEWEST_TESTED = 16


@with_options(more=settings_of(MethodSettings))
def find(
    model: ModelName,
    data: DataName,
    out: Annotated[Path, Option(help="The .circuit file to write.")],
    method: Annotated[str | None, Option(help=f"One of: {', '.join(METHOD_NAMES)}.  [default: eap-ig]")] = None,
    metric: Annotated[
        str | None, Option(help="nll, logit-diff, prob-diff, choice or kl.  [default: the method's own]")
    ] = None,
    held_out: Annotated[
        int | None, Option(help="Rows to leave for evaluate, or 0 for none.  [default: a quarter of 40 or more]")
    ] = None,
    trim: Annotated[bool, Option("--trim", help="Drop edges on no route from input to logits.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find the circuit that a model uses for a task."""
    circuit = wirework.find(model, data, method=method, metric=metric, held_out=held_out, trim=trim, out=out, **options)
    show(circuit, as_json, out)
    if is_main_process() and not as_json:
        command = ["wirework", "evaluate", str(out), data]
        if "limit" in options:  # or else it would run on all the rest of a large file
            command += ["--limit", str(max(options["limit"], FEWEST_TESTED))]
        say(f"To test it: {shlex.join(command)}")
