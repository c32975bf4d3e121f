from pathlib import Path
from typing import Annotated, Any

from typer import Option

import wirework
from wirework.cli.shared import AsJson, DataName, ModelName, given, show, with_options


@with_options()
def find(
    model: ModelName,
    data: DataName,
    out: Annotated[Path, Option(help="The .circuit file to write.")],
    method: Annotated[str, Option(help="eap, eap-ig, acdc, edge-pruning, discogp or scrubbing.")] = "eap",
    metric: Annotated[
        str | None,
        Option(help="nll, logit-diff, prob-diff or kl.  [default: the method's own]"),
    ] = None,
    edges: Annotated[int | None, Option(help="Keep this many edges.")] = None,
    faithfulness: Annotated[float | None, Option(help="Keep the fewest edges that reach this.")] = None,
    rank: Annotated[str | None, Option(help="Keep edges by magnitude (the default) or by signed score.")] = None,
    greedy: Annotated[bool | None, Option("--greedy", help="Grow the circuit back from the logits.")] = None,
    trim: Annotated[bool, Option("--trim", help="Drop edges on no route from input to logits.")] = False,
    steps: Annotated[int | None, Option(help="Steps of eap-ig (5), or of learning masks (300).")] = None,
    threshold: Annotated[float | None, Option(help="acdc: the rise in loss that keeps an edge.")] = None,
    one_at_a_time: Annotated[bool | None, Option("--one-at-a-time", help="acdc: try no blocks.")] = None,
    sparsity: Annotated[float | None, Option(help="discogp: the peak weight of the sparsity loss.")] = None,
    completeness: Annotated[float | None, Option(help="discogp: the weight of the complement's loss (1).")] = None,
    mask_weights: Annotated[bool | None, Option("--mask-weights", help="discogp: mask weights too.")] = None,
    agree_on: Annotated[str | None, Option(help="scrubbing: the column that rows agree on (answer).")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find the circuit that a model uses for a task."""
    options |= given(edges=edges, faithfulness=faithfulness, rank=rank, greedy=greedy, steps=steps)
    options |= given(threshold=threshold, one_at_a_time=one_at_a_time, agree_on=agree_on)
    options |= given(sparsity=sparsity, completeness=completeness, mask_weights=mask_weights)
    circuit = wirework.find(model, data, method=method, metric=metric, trim=trim, out=out, **options)
    show(circuit, as_json, out)
