"""Catching the use of a tensor between an async call and its wait.

While a script's own call is in flight, a dispatch mode shows every operator's arguments here. At
other times there is no mode, and so no cost.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from ..internals import tensors as kinds
from ..internals.modes import OperandWatch
from ..rank.sources import call_site

if TYPE_CHECKING:
    from ..rank.rank import Rank
    from .work import Work


_OVERWRITE = {"recv", "copy_", "fill_", "zero_"}


def _reach(tensor: Tensor) -> tuple[int, int]:
    """The addresses of its first byte and of the one after its last."""
    last = sum((size - 1) * step for size, step in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.element_size()


def overlap(a: Tensor, b: Tensor) -> bool:
    if not a.numel() or not b.numel():
        return False
    (a_first, a_end), (b_first, b_end) = _reach(a), _reach(b)
    if a_end <= b_first or b_end <= a_first:
        return False
    if a.is_contiguous() and b.is_contiguous():
        return True
    # Columns of one matrix interleave without touching.
    first = min(a_first, b_first)
    marks = torch.zeros(max(a_end, b_end) - first, dtype=torch.bool, device="cpu")

    def bytes_of(tensor: Tensor) -> Tensor:
        width = tensor.element_size()
        steps = [step * width for step in tensor.stride()]
        return marks.as_strided([*tensor.shape, width], [*steps, 1], tensor.data_ptr() - first)

    bytes_of(a).fill_(True)
    return bool(bytes_of(b).any())


class _Scrambled(NamedTuple):
    """Memory that two receives wrote at once. That is harmless as long as nothing reads it."""

    reach: tuple[int, int]
    lifetime: Any
    sites: str


class RaceDetector:
    def __init__(self, rank: Rank):
        self._rank = rank
        self._watch = OperandWatch(self.check)
        self._in_flight: tuple[Work, ...] = ()
        self._scrambled: list[_Scrambled] = []

    def add(self, work: Work) -> None:
        self._in_flight += (work,)
        self.update_mode()

    def remove(self, work: Work) -> None:
        if work in self._in_flight:
            self._in_flight = tuple(other for other in self._in_flight if other is not work)
            self.update_mode()

    def close(self) -> None:
        self._in_flight, self._scrambled = (), []
        self.update_mode()

    def update_mode(self) -> None:
        self._scrambled = [part for part in self._scrambled if not part.lifetime.expired()]
        self._watch.switch(on=bool(self._in_flight or self._scrambled))

    def check_call(self, work: Work, tensor: Tensor, writes: bool) -> None:
        """A pipeline warms up with two receives into one scratch tensor."""
        for other in list(self._rank.unwaited) if work.kind == "recv" else ():
            if other.kind == "recv" and any(overlap(tensor, part) for part in other.outputs):
                work.is_overtaken = other.is_overtaken = True
                sites = " and ".join(dict.fromkeys([other.site, work.site]))
                lifetime = kinds.storage_lifetime(tensor)
                self._scrambled.append(_Scrambled(_reach(tensor), lifetime, sites))
                return
        self.check(tensor, work.kind, writes)

    def check(self, tensor: Tensor, use: str, writes: bool) -> None:
        if not self._in_flight and not self._scrambled:
            return
        tensor = kinds.local_part(tensor)
        if not kinds.has_memory(tensor):
            return
        self._check_scrambled(tensor, use, writes)
        for work in self._in_flight:
            # An input may be read meanwhile.
            if any(overlap(tensor, part) for part in work.outputs + work.inputs * writes):
                self._rank.fail(
                    "race",
                    f"{'write' if writes else 'read'} before wait: {use} at {call_site()} "
                    f"uses a tensor of {work.kind} at {work.site}, which is still in flight",
                )

    def _check_scrambled(self, tensor: Tensor, use: str, writes: bool) -> None:
        first, end = _reach(tensor) if self._scrambled and tensor.numel() else (0, 0)
        for part in list(self._scrambled):
            if end <= part.reach[0] or part.reach[1] <= first or part.lifetime.expired():
                continue
            if not (writes and use in _OVERWRITE):
                self._rank.fail(
                    "race",
                    f"{use} at {call_site()} reads a tensor that two receives, at {part.sites}, "
                    "wrote at the same time",
                )
            self._scrambled.remove(part)
