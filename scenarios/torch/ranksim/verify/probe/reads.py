"""The numbers that a script reads from tensors, and whether each is the whole world's."""

import sys
import weakref
from typing import Any

import numpy as np
from torch import Tensor

from ...group.work import Work
from ...internals import modes
from ...internals.patching import Function, replace
from ...internals.tensors import has_memory, is_dtensor
from ...rank.sources import call_site, is_machinery
from ..logs import Log, Number
from .arrays import array_of

_READS = ("item", "tolist", "numpy", "__float__", "__int__", "__format__", "__repr__")
_POOLING = ("all_reduce", "all_gather", "reduce", "gather")


class Reads:
    def __init__(self, log: Log):
        self._log = log
        self._pooled: weakref.WeakSet[Any] = weakref.WeakSet()  # storages

    def install(self) -> None:
        modes.after_operators(self._pass_on)
        for name in _READS:
            replace(name, Tensor)(self._read)

    def note_delivery(self, work: Work) -> None:
        is_pooling = work.kind.startswith(_POOLING) and not work.kind.startswith("reduce_scatter")
        for result in filter(has_memory, work.results):
            self._mark(result, is_pooling and work.group.size() == work.rank.world_size)
            if result.is_floating_point():
                self._log.delivered.append(float(np.linalg.norm(array_of(result))))

    def _is_pooled(self, tensor: Tensor) -> bool:
        return has_memory(tensor) and tensor.untyped_storage() in self._pooled

    def _mark(self, tensor: Tensor, is_pooled: bool) -> None:
        (self._pooled.add if is_pooled else self._pooled.discard)(tensor.untyped_storage())

    def _pass_on(self, operands: list[Tensor], results: list[Tensor]) -> None:
        is_pooled = bool(operands) and all(map(self._is_pooled, operands))
        for result in filter(has_memory, results):
            self._mark(result, is_pooled)

    def _read(self, original: Function, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        result = original(tensor, *args, **kwargs)
        is_plain = not (tensor.is_meta or tensor.is_complex() or is_dtensor(tensor))
        if is_plain and not is_machinery(sys._getframe(2).f_code.co_filename):
            place = call_site()
            earlier = self._log.numbers.pop(place, [])
            number = Number(array_of(tensor).astype(np.float64), self._is_pooled(tensor))
            self._log.numbers[place] = earlier
            earlier.append(number)
        return result
