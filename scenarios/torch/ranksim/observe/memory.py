"""A rank's peak GPU memory, by what it is for."""

from collections.abc import Iterable

import torch
from torch.optim import Optimizer

from ..device.native import has_gpus
from ..internals import cuda
from ..internals.tensors import local_part


def _gpu_bytes(things: Iterable[object]) -> int:
    return sum(local_part(t).nbytes for t in things if isinstance(t, torch.Tensor) and t.is_cuda)


class GpuMemory:
    def __init__(self) -> None:
        self._held: dict[int, tuple[int, int, int]] = {}  # by optimizer

    def after_update(self, optimizer: Optimizer) -> None:
        if has_gpus() and id(optimizer) not in self._held:
            parameters = [p for group in optimizer.param_groups for p in group["params"]]
            states = [state for state in optimizer.state.values() if isinstance(state, dict)]
            self._held[id(optimizer)] = (
                _gpu_bytes(parameters),
                _gpu_bytes(parameter.grad for parameter in parameters),
                _gpu_bytes(value for state in states for value in state.values()),
            )

    def peaks(self) -> list[int] | None:
        """Parameters, gradients and state as the optimizers have them; all else; and the total."""
        if not has_gpus() or not torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            return None
        total = sum(cuda.memory_figures(index)[2] for index in range(torch.cuda.device_count()))
        known = [sum(held[kind] for held in self._held.values()) for kind in range(3)]
        return [*known, max(total - sum(known), 0), total]
