"""Measure stability."""

from typing import Literal, Unpack

from wirework.api.runs import running
from wirework.data.load import Data
from wirework.data.subtasks import By
from wirework.engine.diagnostics import diagnose_scores
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.score import IG_STEPS, Score
from wirework.errors import option, warn
from wirework.inputs.declared import CommonOptions, MetricName, PathLike, ScoreName
from wirework.inputs.options import Options
from wirework.inputs.probe import prepare
from wirework.model.load import Source
from wirework.similarity.kernels import TOP
from wirework.similarity.measure import Recipe, score_blocks, summarise
from wirework.similarity.memory import require_room
from wirework.similarity.result import Stability, write_stability


def stability(
    model: Source,
    data: Data,
    *,
    by: By = "first-letter",
    method: ScoreName = "eap-ig",
    metric: MetricName | MetricFunction = "nll",
    steps: int = IG_STEPS,
    kernel: Literal["spearman", "cosine", "overlap"] | str = "spearman",
    top: int = TOP,
    include_self: bool = False,
    out: PathLike | None = None,
    **options: Unpack[CommonOptions],
) -> Stability:
    """Measure how far the circuits of a task's subtasks agree.

    Args:
        model: A model's name or folder, or a loaded `transformers` model.
        data: A built-in task's name, a file, or rows with a `prompt` and an `answer`.
        by: What divides the rows into subtasks: a rule such as `first-letter` or `split-half`, a column's name, or a
            function of a row.
        method: How edges are scored: `eap` or `eap-ig`.
        metric: `nll`, `logit-diff`, `prob-diff`, `choice`, `kl`, or a function of a row's logits, answer and wrong
            answer.
        steps: The steps of `eap-ig`.
        kernel: How two circuits are compared: `spearman`, `cosine` or `overlap`.
        top: How many of each circuit's strongest edges the `overlap` kernel compares.
        include_self: Whether each subtask's agreement with itself counts, as in the paper's formula.
        out: A folder for the result and its page. With it, a stopped run resumes.
        **options: The common options.

    Returns:
        The stability with its interval, its ceiling and a p-value, and each subtask's circuit.

    Example:
        >>> result = ww.stability(model, "ioi", by="split-half", limit=16)
        >>> list(result.subtasks.values())
        [8, 8]
    """
    common = Options.of(options)
    loss = choose_metric(metric)
    recipe = Recipe(loss, by, Score.for_metric(loss, method, steps), kernel, top, include_self)
    if top != TOP and kernel != "overlap":
        warn(f"{option('top')} is ignored by the {kernel} kernel.")
    probe = prepare(model, data, recipe.metric, common, by)
    if graph := common.stated_graph(model):  # before the weights load
        common.launch().processes.on_each(lambda: require_room(probe.pairs, graph.size))
    with running("stability", model, probe, common, recipe.settings(probe), out) as run:
        scored = score_blocks(run.model, probe, recipe, run.runtime)
        notes = diagnose_scores(run.model, probe.pairs, recipe.metric, recipe.score.ig_steps, scored)
        result = summarise(run.model, probe, recipe, scored, notes)
        del scored  # the table goes before the page is drawn
        run.folder.finish(result, write_stability)
    return result
