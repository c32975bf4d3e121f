"""Extract a function vector."""

from pathlib import Path
from typing import Unpack

from wirework.api.stored import graph_for
from wirework.data.load import Data
from wirework.errors import InputError, choose, warn
from wirework.inputs.declared import CommonOptions, PathLike
from wirework.inputs.options import Options
from wirework.model.load import Source, name_of, origin_of
from wirework.runtime.resume import Resume
from wirework.store.outputs import require_replaceable
from wirework.vectors.extract import HEADS, require_heads
from wirework.vectors.measure import VectorRows, measure_vector
from wirework.vectors.prompts import PROMPTS, SHOTS
from wirework.vectors.vector import Vector


def vector(
    model: Source,
    data: Data,
    *,
    shots: int = SHOTS,
    prompts: int = PROMPTS,
    heads: int = HEADS,
    layer: int | None = None,
    out: PathLike | None = None,
    **options: Unpack[CommonOptions],
) -> Vector:
    """Extract a task's function vector from in-context prompts, and try it zero-shot on held-out rows.

    The vector is made from prompts that the model gets right. It sums the means of `heads` heads, and is added
    after `layer`, by default the one where it works best on rows that are not held out.
    With `out`, it is saved there, and a stopped run resumes.
    """
    common = Options.of(options)
    choose({"heads": None}, common.graph, "graph for function vectors")
    if out is not None:
        require_replaceable(Path(out), "vector")
    task, graph = common.task(data), graph_for(common.source(model), common.family)
    assert graph is not None
    require_heads(graph, heads)
    if layer is not None and not 0 <= layer < graph.layers:
        raise InputError(f"layer must be between 0 and {graph.layers - 1}, and is {layer}.")
    encoder = common.encoder(model)
    split = VectorRows.of(task, encoder, shots, prompts, common.seed)
    if split.prompts.solved == split.prompts.shuffled:
        raise InputError("Shuffling the labels changes no prompt: the shots are cut away, or all share one answer.")
    notes = common.notes(model, encoder.tokenizer)
    for note in notes:
        warn(note)
    if full := sum(len(pair.prompt) + len(pair.answers[0]) > encoder.max_tokens for pair in split.prompts.solved):
        notes.append(
            warn(f"{full} in-context prompts reach {encoder.max_tokens} tokens, and lose any shots beyond that.")
        )
    loaded = common.model(model, encoder.tokenizer)
    made = {
        "model": name_of(model),
        **loaded.identity(),
        **origin_of(loaded.module),
        "data": task.name,
        "data_fingerprint": task.fingerprint,
        "rows": len(task.examples),
        "shots": shots,
        "prompts": prompts,
        "seed": common.seed,
        "bos": bool(encoder.start),
        "chat": common.chat,
        "max_tokens": encoder.max_tokens,
        "notes": notes,
    }
    with common.running() as runtime:
        if out is not None:
            runtime = runtime.resuming(Resume.beside(Path(out), made))
        found = measure_vector(loaded, split, heads, layer, made, runtime)
    for note in found.made["notes"][len(notes) :]:
        warn(note)
    if out is not None:
        runtime.processes.on_main(lambda: found.save(out))
        runtime.resume.clear()
    return found
