"""Measure stability."""

from typing import Literal, Unpack

from wirework.api.runs import running
from wirework.api.stored import graph_for
from wirework.data.load import Data
from wirework.data.subtasks import By
from wirework.engine.diagnostics import diagnose_scores
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.score import IG_STEPS, Score
from wirework.inputs.declared import CommonOptions, MetricName, PathLike, ScoreName
from wirework.inputs.options import Options, warn_of_ignored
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
    method: ScoreName = "eap",
    metric: MetricName | MetricFunction = "nll",
    steps: int = IG_STEPS,
    kernel: Literal["spearman", "cosine", "overlap"] | str = "spearman",
    top: int = TOP,
    include_self: bool = False,
    out: PathLike | None = None,
    **options: Unpack[CommonOptions],
) -> Stability:
    """How far the circuits of a task's subtasks agree, with an interval, a ceiling and a p-value.

    With `out`, the result and its page go to that folder, and a stopped run resumes.
    """
    common = Options.of(options)
    loss = choose_metric(metric)
    recipe = Recipe(loss, by, Score.for_metric(loss, method, steps), kernel, top, include_self)
    if top != TOP and kernel != "overlap":
        warn_of_ignored({"top": top}, ["top"], f"the {kernel} kernel")
    probe = prepare(model, data, recipe.metric, common, by)
    if graph := graph_for(common.source(model), common.family, common.graph):  # before the weights load
        common.launch().processes.on_each(lambda: require_room(probe.pairs, graph.size))
    with running("stability", model, probe, common, recipe.settings(probe), out) as run:
        scored = score_blocks(run.model, probe, recipe, run.runtime)
        notes = diagnose_scores(run.model, probe.pairs, recipe.metric, recipe.score.ig_steps, scored)
        result = summarise(run.model, probe, recipe, scored, notes)
        del scored  # the table goes before the page is drawn
        run.folder.finish(result, write_stability)
    return result
