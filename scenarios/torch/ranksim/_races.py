"""Catching the use of a tensor between an async call and its wait.

While a script's own call is in flight, a dispatch mode shows every operator's arguments here. At
other times there is no mode, and so no cost.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

from ._core import Status
from ._rank import Rank
from ._sources import call_site

if TYPE_CHECKING:
    from ._work import Work


def _reach(tensor: Tensor) -> tuple[int, int]:
    """The addresses of its first byte and of the one after its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def _overlap(a: Tensor, b: Tensor) -> bool:
    if not a.numel() or not b.numel():
        return False
    (a_first, a_end), (b_first, b_end) = _reach(a), _reach(b)
    if a_end <= b_first or b_end <= a_first:
        return False
    if a.is_contiguous() and b.is_contiguous():
        return True
    # Columns of one matrix interleave without touching.
    first = min(a_first, b_first)
    marks = torch.zeros(max(a_end, b_end) - first, dtype=torch.bool)

    def bytes_of(tensor: Tensor) -> Tensor:
        width = tensor.element_size()
        steps = [step * width for step in tensor.stride()]
        return marks.as_strided([*tensor.shape, width], [*steps, 1], tensor.data_ptr() - first)

    bytes_of(a).fill_(True)
    return bool(bytes_of(b).any())


def _has_memory(tensor: Tensor) -> bool:
    ordinary = type(tensor).__torch_dispatch__ is Tensor.__torch_dispatch__
    return ordinary and tensor.layout == torch.strided and torch._C._has_storage(tensor)


class RaceDetector(TorchDispatchMode):
    def __init__(self, rank: Rank):
        super().__init__()  # type: ignore[no-untyped-call]
        self._rank = rank
        self._in_flight: list[Work] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it would import the compiler, which takes a second

    def add(self, work: Work) -> None:
        if work not in self._in_flight:
            self._in_flight.append(work)
        self.update_mode()

    def remove(self, work: Work) -> None:
        if work in self._in_flight:
            self._in_flight.remove(work)
            self.update_mode()

    def close(self) -> None:
        self._in_flight.clear()
        self.update_mode()

    def update_mode(self) -> None:
        """Calls and waits do not nest with the script's own modes, so this one goes under them."""
        modes = _get_current_dispatch_mode_stack()
        if (self in modes) == bool(self._in_flight):
            return
        others = [mode for mode in modes if mode is not self]
        for _ in modes:
            torch._C._pop_torch_dispatch_stack(None)
        for mode in [self, *others] if self._in_flight else others:
            torch._C._push_on_torch_dispatch_stack(mode)

    def check(self, tensor: Tensor, use: str, writes: bool) -> None:
        if not self._in_flight:
            return
        tensor = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
        if not _has_memory(tensor):
            return
        for work in self._in_flight:
            # An input may be read meanwhile.
            for buffer in work.outputs + work.inputs if writes else work.outputs:
                if _overlap(tensor, buffer):
                    self._rank.fail(
                        Status.RACE,
                        f"{'write' if writes else 'read'} before wait: {use} at {call_site()} "
                        f"uses a tensor of {work.kind} at {work.site}, which is still in flight",
                    )

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        needs_only_shape = name.endswith("_like") or name.startswith(("new_", "sym_", "is_same"))
        if not (func.is_view or needs_only_shape or torch.Tag.inplace_view in func.tags):
            for position, formal in enumerate(func._schema.arguments):
                value = args[position] if position < len(args) else kwargs.get(formal.name)
                for item in value if isinstance(value, list | tuple) else [value]:
                    if isinstance(item, Tensor):
                        self.check(item, name, writes=formal.is_write)
        return func(*args, **kwargs)
