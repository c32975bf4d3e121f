"""Extract a function vector."""

from typing import Unpack

from wirework.api.stored import graph_for
from wirework.data.load import Data
from wirework.data.tokens import Encoder
from wirework.errors import InputError, option, warn
from wirework.inputs.declared import CommonOptions, PathLike
from wirework.inputs.options import Options
from wirework.model.load import Source, name_of, origin_of
from wirework.papers.function_vectors.extract import HEADS, require_heads
from wirework.papers.function_vectors.measure import VectorRows, measure_vector
from wirework.papers.function_vectors.prompts import PROMPTS, SHOTS
from wirework.papers.function_vectors.vector import Vector
from wirework.runtime.output_file import OutputFile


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

    Args:
        model: A model's name or folder, or a loaded `transformers` model.
        data: A built-in task's name, a file, or rows with a `prompt` and an `answer`.
        shots: How many solved rows come before the query in each prompt.
        prompts: How many prompts the vector is made from. They are prompts that the model gets right.
        heads: How many heads' means the vector sums.
        layer: The layer after which it is added. By default, the one where it works best on rows that are not held out.
        out: A `.vector` file to save to. With it, a stopped run resumes.
        **options: The common options.

    Returns:
        The vector, with its heads, its layer, and its accuracy beside two controls.

    Example:
        >>> rows = [{"prompt": f"{number} is", "answer": "odd" if number % 2 else "even"} for number in range(20)]
        >>> found = ww.vector(model, rows, shots=3, prompts=4, heads=2)
        >>> len(found.heads)
        2
    """
    common = Options.of(options)
    common.require_default_graph("A function vector")
    file = OutputFile.checked(out, "vector", common.launch().processes)
    task = common.task(data)
    _require_fit(model, common, heads, layer)
    encoder = common.encoder(model)
    rows = VectorRows.of(task, encoder, shots, prompts, common.seed)
    if rows.prompts.solved == rows.prompts.shuffled:
        raise InputError("Shuffling the labels changes no prompt: the shots are cut away, or all share one answer.")
    notes = [warn(note) for note in common.notes(model, encoder.tokenizer) + _notes_on_length(rows, encoder)]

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
    resume = file.resume(made)
    with common.running() as runtime:
        found = measure_vector(loaded, rows, heads, layer, made, runtime.resuming(resume))
    for note in found.made["notes"][len(notes) :]:
        warn(note)
    file.finish(found.save, resume)
    return found


def _require_fit(model: Source, common: Options, heads: int, layer: int | None) -> None:
    """Refuse more heads than the model has, or a layer that it lacks, before its weights load."""
    graph = graph_for(common.source(model), common.family)
    assert graph is not None
    require_heads(graph, heads)
    if layer is not None and not 0 <= layer < graph.layers:
        raise InputError(f"{option('layer')} must be between 0 and {graph.layers - 1}, and is {layer}.")


def _notes_on_length(rows: VectorRows, encoder: Encoder) -> list[str]:
    full = sum(len(pair.prompt) + len(pair.answers[0]) > encoder.max_tokens for pair in rows.prompts.solved)
    if not full:
        return []
    return [f"{full} in-context prompts reach {encoder.max_tokens} tokens, and lose any shots beyond that."]
