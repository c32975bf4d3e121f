"""The places where an opaque node's input can be changed, and its output seen."""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from wirework.engine.sublayers.protocol import See
from wirework.model.hooks import Hooks

Change = Callable[[Tensor], Tensor]
"""Takes the stream to what one receiver reads in its place. (B, W, D)"""
Inlet = Callable[[Hooks, Change], None]
Outlet = Callable[[Hooks, See], None]


def first_argument(module: nn.Module, hooks: Hooks, change: Change) -> None:
    """OPT's MLP is given its tokens as one row after another."""
    hooks.before(module, lambda stream: change(stream) if stream.ndim == 3 else change(stream[None])[0])


def after_shared_norm(block: nn.Module, norm: nn.Module, module: nn.Module, hooks: Hooks, change: Change) -> None:
    """The norm serves another receiver too, so it runs again for this one."""
    streams: list[Tensor] = []
    hooks.before(block, streams.append)
    hooks.before(module, lambda _: norm.forward(change(streams.pop())))


def around_block(block: nn.Module, hooks: Hooks, change: Change) -> None:
    """The block carries its input on to its output, so the change is taken off again there."""
    undoings: list[Tensor] = []

    def changed(stream: Tensor) -> Tensor:
        read = change(stream)
        undoings.append(stream - read)
        return read

    def undone(output: Any) -> Any:
        stream = _first(output)
        stream = stream + undoings.pop().to(stream.device)
        return stream if isinstance(output, Tensor) else (stream, *output[1:])

    hooks.before(block, changed)
    hooks.after(block, undone, first=True)


def output_of(module: nn.Module, hooks: Hooks, see: See) -> None:
    hooks.after(module, lambda output: see(_first(output).flatten(0, -2)))


def copied_output_of(module: nn.Module, hooks: Hooks, see: See) -> None:
    """A parallel block may add its other output to this one in place."""
    output_of(module, hooks, lambda output: see(output.clone()))


def rise_between(start: nn.Module, end: nn.Module, after_end: bool, hooks: Hooks, see: See) -> None:
    """Show what the stream gains from one module's input to another's input or output, whatever added it."""
    streams: list[Tensor] = []

    def show(reached: Any) -> None:
        stream = _first(reached).flatten(0, -2)
        see(stream - streams.pop().flatten(0, -2).to(stream.device))

    hooks.before(start, streams.append)
    if after_end:
        hooks.after(end, show)
    else:
        hooks.before(end, show)


def _first(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]
