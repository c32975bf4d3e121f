from pathlib import Path
from typing import Annotated, Any

from typer import Option

import wirework
from wirework.cli.flags import with_options
from wirework.cli.shared import AsJson, DataName, ModelName, show
from wirework.discovery.settings import METHOD_NAMES, MethodSettings
from wirework.inputs.declared import settings_of


@with_options(more=settings_of(MethodSettings))
def find(
    model: ModelName,
    data: DataName,
    out: Annotated[Path, Option(help="The .circuit file to write.")],
    method: Annotated[str, Option(help=f"One of: {', '.join(METHOD_NAMES)}.")] = "eap",
    metric: Annotated[str | None, Option(help="nll, logit-diff, prob-diff or kl.  [default: the method's own]")] = None,
    trim: Annotated[bool, Option("--trim", help="Drop edges on no route from input to logits.")] = False,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find the circuit that a model uses for a task."""
    show(wirework.find(model, data, method=method, metric=metric, trim=trim, out=out, **options), as_json, out)
