"""Stability: how far the circuits of a task's subtasks agree (Raja et al., Definition 2.2)."""

from dataclasses import dataclass
from typing import Any

from wirework.circuit.error_bars import with_errors
from wirework.data.subtasks import By
from wirework.engine.attribute import Scored, attribute
from wirework.engine.metrics import Metric
from wirework.engine.score import Score
from wirework.errors import warn
from wirework.inputs.probe import Probe
from wirework.model.anatomy import HookedModel
from wirework.runtime.runtime import DEFAULT, Runtime
from wirework.similarity.clusters import cluster
from wirework.similarity.kernels import TOP, agreement, choose_kernel, strongest_count
from wirework.similarity.memory import require_room
from wirework.similarity.result import Stability
from wirework.similarity.statistics import Blocks, estimate, mean_agreement


@dataclass(frozen=True)
class Recipe:
    """How stability is measured. A bad one is refused as it is made."""

    metric: Metric
    by: By
    score: Score
    kernel: str = "spearman"
    top: int = TOP
    include_self: bool = False

    def __post_init__(self) -> None:
        choose_kernel(self.kernel, self.top)

    def settings(self, probe: Probe) -> dict[str, Any]:
        """Return what a run records of the recipe, and must repeat to resume."""
        settings: dict[str, Any] = {"method": self.score.method}
        if self.score.steps:
            settings["steps"] = self.score.steps
        settings["by"] = self.by if isinstance(self.by, str) else f"function {getattr(self.by, '__name__', '')}"
        settings["subtask_fingerprint"] = probe.subtask_fingerprint
        settings["kernel"] = self.kernel
        if self.kernel == "overlap":
            settings["kernel_top"] = self.top
        settings["include_self"] = self.include_self
        return settings


def score_blocks(model: HookedModel, probe: Probe, recipe: Recipe, runtime: Runtime = DEFAULT) -> Scored:
    """Make all the model passes that stability needs."""
    runtime.processes.on_each(lambda: require_room(probe.pairs, model.graph.size, model.exact_dtype.itemsize))
    of_chunk = Blocks.of(probe.pairs).of_chunk
    steps = recipe.score.ig_steps
    return attribute(model, probe.pairs, recipe.metric, runtime, steps=steps, group=lambda pair: of_chunk[pair.chunk])


def summarise(model: HookedModel, probe: Probe, recipe: Recipe, scored: Scored, notes: list[str]) -> Stability:
    """Return the stability with its error bars and circuits, from what `score_blocks` gave."""
    blocks = Blocks.of(probe.pairs)
    sums = scored.sums.numpy()
    kernel = choose_kernel(recipe.kernel, recipe.top)
    if recipe.kernel == "overlap" and 2 * recipe.top > model.graph.size:
        notes = [*notes, warn(f"The top {recipe.top} are most of the graph's edges, so overlap is high by chance.")]
    permute = recipe.by != "split-half"
    found = estimate(sums, blocks, kernel, probe.settings["seed"], recipe.include_self, permute)
    differ = found.p_value is not None and found.p_value <= 0.05
    accuracy = scored.correct.float().mean().item()
    loss = scored.losses.mean().item()
    made = probe.made(model, notes, **recipe.settings(probe), accuracy=accuracy, loss=loss)
    sizes = dict(zip(blocks.names, blocks.sizes.tolist(), strict=True))
    totals = blocks.totals(sums)
    shared = agreement(totals, choose_kernel("overlap", strongest_count(model.graph.size)))
    return Stability(
        stability=found.stability,
        interval=found.interval,
        standard_error=found.standard_error,
        ceiling=found.ceiling,
        p_value=found.p_value,
        subtasks=sizes,
        matrix=found.matrix.tolist(),
        clusters=cluster(found.matrix, blocks.names, differ),
        circuit=with_errors(probe.circuit(model, sums.sum(0) / len(probe.pairs), made), sums, blocks.rows),
        circuits={
            name: probe.circuit(model, total / rows, {**made, "subtask": name, "rows": rows})
            for (name, rows), total in zip(sizes.items(), totals, strict=True)
        },
        made=made,
        overlap=mean_agreement(shared, blocks.sizes, include_self=False),
    )
