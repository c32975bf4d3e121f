from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import wirework
from wirework.cli.flags import given, with_options
from wirework.cli.shared import AsJson, ModelName, show

NAMES = "previous-token, induction, icl, greater-than or ioi, each with =FILE for your own data; or NAME=FILE."


@with_options("graph", "seed", "columns", "encoding", "bos", "batch_tokens", "tokenizer", "device", "dtype")
def skills(
    model: ModelName,
    names: Annotated[list[str], Argument(metavar="SKILL[=FILE]...", help=NAMES)],
    out: Annotated[Path, Option(help="The folder for the circuits, the result and its page.")],
    recipe: Annotated[str, Option(help="default, or authors: the defaults of the paper's own code.")] = "default",
    limit: Annotated[int | None, Option(help="Samples to prune on, for each skill.  [default: 100]")] = None,
    held_out: Annotated[int | None, Option(help="Samples to validate on; 0 skips it.  [default: 50]")] = None,
    max_tokens: Annotated[int | None, Option(help="Leave out longer samples.  [default: 1024]")] = None,
    keep_wrong: Annotated[bool, Option("--keep-wrong", help="Use samples that the model gets wrong too.")] = False,
    method: Annotated[
        list[str] | None,
        Option(help="As for find, with any settings: acdc:threshold=0.01. Repeat it to compare.  [default: eap]"),
    ] = None,
    share: Annotated[float | None, Option(help="The share of edges in a circuit.  [default: 0.015]")] = None,
    background: Annotated[
        list[str] | None, Option(help="own, continued or shuffled. Repeat it to compare.  [default: own]")
    ] = None,
    per_sample: Annotated[
        bool | None, Option("--per-sample/--no-per-sample", help="Give each sample a circuit, and not each ten.")
    ] = None,
    clusters: Annotated[
        int | None, Option(help="Split the samples into so many, and use the best.  [default: 1]")
    ] = None,
    threshold: Annotated[float | None, Option(help="A skill path's effect is above this.  [default: 0.6]")] = None,
    length: Annotated[int | None, Option(help="The most edges in a path.  [default: 4]")] = None,
    null: Annotated[bool | None, Option("--null/--no-null", help="Count the paths that are found by chance.")] = None,
    builds_on: Annotated[
        list[str] | None, Option(help="SKILL=SIMPLER: test that one skill builds on another. Repeatable.")
    ] = None,
    mix: Annotated[str | None, Option(help="Mix this skill's samples into the others', and compare.")] = None,
    ordinary: Annotated[str | None, Option(help="A corpus on which to measure damage to ordinary text.")] = None,
    checkpoint: Annotated[
        list[str] | None, Option(help="Follow the paths through this checkpoint, or a folder of them. Repeatable.")
    ] = None,
    base: Annotated[str | None, Option(help="The model before those checkpoints, and under their adapters.")] = None,
    as_json: AsJson = False,
    **options: Any,
) -> None:
    """Find the paths that carry a model's skills."""
    options |= given(limit=limit, held_out=held_out, max_tokens=max_tokens, method=method, share=share)
    options |= given(background=background, threshold=threshold, length=length, mix=mix, ordinary=ordinary)
    options |= given(checkpoints=checkpoint, base=base, builds_on=builds_on, per_sample=per_sample, clusters=clusters)
    result = wirework.skills(model, names, recipe=recipe, keep_wrong=keep_wrong, null=null, out=out, **options)
    show(result, as_json, out / "report.html")
