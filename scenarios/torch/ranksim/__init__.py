"""`run` starts virtual ranks. `record` and `watch` are what their code can tell ranksim, and under
any other launcher they do nothing.

PYTEST_DONT_REWRITE, or pytest would warn on a rank, which has imported this before it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    import torch

    from .embedded.running import Result, run
    from .rank.rank import Rank

__all__ = ["Result", "record", "run", "watch"]

# Under ranksim, this has a request carried out as soon as the process is a rank.
_on_rank: Callable[[Callable[[Rank], None]], None] | None = None


def __getattr__(name: str) -> object:
    """Every Python process under ranksim imports this module, and few need these."""
    if name not in ("Result", "run"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from .embedded import running

    return getattr(running, name)


def record(
    name: str, tensor: torch.Tensor | float, reduce: Literal["mean", "sum", "none"] | None = None
) -> None:
    """Stores a value of the current step. It never communicates.

    `reduce` says how the values of the ranks that record `name` make one: their "mean" (the
    default for a scalar), their "sum", or "none" for copies that must be equal (the default for
    other tensors). A DTensor's placements say where its shards belong.
    """
    if _on_rank:
        _on_rank(lambda rank: rank.recorder.record(name, tensor, reduce))


def watch(model: torch.nn.Module, optimizer: torch.optim.Optimizer, prefix: str = "") -> None:
    """Stores the gradients before each step of `optimizer`, and the parameters after it.

    Call it once the parameters have their first values. Those that are no DTensors must be equal
    on all ranks that have their name. `prefix` goes before each name.
    """
    if _on_rank:
        _on_rank(lambda rank: rank.watcher.watch(model, optimizer, prefix))
