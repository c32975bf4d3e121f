"""The rows that a circuit is evaluated on: where there are any, those that it was not found on."""

from dataclasses import dataclass, replace

from wirework.circuit.circuit import Circuit
from wirework.data.example import Task
from wirework.data.generated import DEFAULT_ROWS, TASKS
from wirework.data.load import Data, load_task
from wirework.discovery.resampling import agreed_column, with_partners
from wirework.errors import option, warn
from wirework.inputs.options import Options


@dataclass(frozen=True)
class EvaluationRows:
    task: Task
    held_out: bool | None
    """Whether the circuit was found on none of them. It is None if the circuit does not remember its rows."""
    notes: tuple[str, ...] = ()


def is_built_in(data: Data) -> bool:
    """Return whether the data is a task that makes as many rows as are asked for."""
    return isinstance(data, str) and data in TASKS


def unseen_rows(circuit: Circuit, data: Data, options: Options) -> EvaluationRows:
    """Return the rows that the circuit was not found on, or with a warning, all rows if too few are left."""
    if "seen" not in circuit.extras:
        return EvaluationRows(options.task(data), None)
    seen = set(circuit.extras["seen"].tolist())
    limit = options.limit
    if is_built_in(data):
        limit = limit or DEFAULT_ROWS
        task = replace(options, limit=limit + len(seen)).task(data)
    else:
        task = replace(options, limit=None).task(data)
    fresh = tuple(row for row in task.examples if row.mark not in seen)
    held_out = len(fresh) > 1
    if held_out:
        task = replace(task, examples=fresh)
    else:
        warn(
            "The circuit was found on these same rows, which flatters it. "
            f"Evaluate on others, or find with {option('limit')}."
        )
    return EvaluationRows(load_task(task, limit=limit, seed=options.seed), held_out)


def rows_to_resample(circuit: Circuit, data: Data, options: Options) -> EvaluationRows:
    """Return unseen rows that each agree with another. The limit is applied last, so that none loses its partner."""
    pool = max(options.limit or 0, DEFAULT_ROWS) if is_built_in(data) else None
    unseen = unseen_rows(circuit, data, replace(options, limit=pool))
    task, notes = with_partners(unseen.task, agreed_column(circuit), options.limit, options.seed)
    return EvaluationRows(task, unseen.held_out, tuple(notes))
