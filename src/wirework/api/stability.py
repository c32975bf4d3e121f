"""Measure stability."""

from typing import Any

from wirework.api.runs import running
from wirework.api.stored import PathLike, graph_for
from wirework.data.load import Data
from wirework.data.subtasks import By
from wirework.engine.attribute import IG_STEPS, choose_steps
from wirework.engine.doubts import doubts
from wirework.engine.metrics import MetricFunction, choose_metric
from wirework.engine.options import Options
from wirework.engine.probe import prepare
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
    method: str = "eap",
    metric: str | MetricFunction = "nll",
    steps: int = IG_STEPS,
    kernel: str = "spearman",
    top: int = TOP,
    include_self: bool = False,
    out: PathLike | None = None,
    **options: Any,
) -> Stability:
    """How far the circuits of a task's subtasks agree, with an interval, a ceiling and a p-value.

    With `out`, the result and its page go to that folder, and a stopped run resumes.
    """
    common = Options.of(options)
    recipe = Recipe(choose_metric(metric), by, method, steps, kernel, top, include_self)
    probe = prepare(model, data, recipe.metric, common, by)
    if graph := graph_for(common.source(model), common.family, common.graph):  # before the weights load
        common.team().each(lambda: require_room(probe.pairs, graph.size))
    with running("stability", model, probe, common, recipe.settings(probe), out) as run:
        scored = score_blocks(run.model, probe, recipe, common.batch_tokens, run.progress, run.resume, run.team)
        notes = doubts(run.model, probe.pairs, recipe.metric, choose_steps(method, recipe.metric, steps), scored)
        result = summarise(run.model, probe, recipe, scored, notes)
        del scored  # the table goes before the page is drawn
        run.store(result, write_stability)
    return result
