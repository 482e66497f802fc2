"""During and after an evaluation: how its results are pooled, and whether any are cut off."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

from torch import Tensor

from ..internals import frames
from ..internals.patching import Function, replace_for_a_time
from ..rank.sources import callers, is_in_model, is_machinery
from .events import Line
from .prints import numbers_in, readable

if TYPE_CHECKING:
    from ..group.work import Work

_MOST_TOTALS, _LONGEST_TOTALS, _LONGEST_MASK = 1024, 64, 4096
_CUTS = ("__getitem__", "narrow", "split", "unique")
_MASKS = ("__lt__", "__le__", "__gt__", "__ge__", "lt", "ge")
_EXITS = ("tolist", "numpy", "__iter__")


def _is_unpacking_objects() -> bool:
    """Of the caller of a method that we have replaced."""
    return frames.is_c10d_entry(sys._getframe(3).f_code.co_filename)


class Pooling:
    def __init__(self, indices: list[int]):
        self._indices = indices
        self._pools: set[str] = set()
        self._totals: set[float] = set()
        self._cuts: set[int] = set()
        self._lines: set[Line] = set()
        self.seen = (self._pools, self._totals, self._cuts, self._lines)
        self._restorers = [
            replace_for_a_time(name, Tensor, replacement)
            for names, replacement in [
                (_CUTS, self._cut),
                (_MASKS, self._mask),
                (_EXITS, self._exit),
            ]
            for name in names
        ]

    def close(self) -> None:
        for restore in self._restorers:
            restore()

    def _cut(self, original: Function, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        result = original(tensor, *args, **kwargs)
        if _is_unpacking_objects():
            return result
        first = result[0] if isinstance(result, tuple) and result else result
        if isinstance(first, Tensor) and first.ndim == tensor.ndim > 0 and not tensor.is_nested:
            mask = args[0] if args and isinstance(args[0], Tensor) else None
            if mask is not None:
                self._note_mask(mask)
            elif first.shape[0] < tensor.shape[0] and not is_in_model():
                self._cuts.add(tensor.shape[0] - first.shape[0])
        return result

    def _mask(self, original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        if isinstance(result, Tensor) and not (
            args[0].is_floating_point() or _is_unpacking_objects()
        ):
            self._note_mask(result)
        return result

    def _note_mask(self, mask: Tensor) -> None:
        """One whose end differs from all the rest of it."""
        if mask.ndim == 1 and mask.itemsize == 1 and mask.shape[0] <= _LONGEST_MASK:
            flags = numbers_in(mask)
            ends = flags.count(flags[-1]) if flags else 0
            if flags[-ends:] == flags[-1:] * ends and (ends < len(flags) or not any(flags)):
                self._cuts.add(ends)

    def _exit(self, original: Function, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
        if "gather" in self._pools and tensor.numel() > 1:
            self._pools.add("unseen")
        return original(tensor, *args, **kwargs)

    def note_delivery(self, work: Work) -> None:
        is_gather = work.kind in ("all_gather", "gather")
        if not (is_gather or work.kind.startswith("all_reduce") or work.kind == "reduce"):
            return
        if is_in_model():
            return
        if is_gather:
            places = ((frame.f_code.co_filename, frame.f_lineno) for frame in callers())
            self._lines.update(place for place in places if not is_machinery(place[0]))
        if any(frames.moves_objects(frame.f_code) for frame in callers()):
            self._pools |= {"gather", "unseen"}
            return
        self._pools.add("gather" if is_gather else "reduce")
        results = [values for each in work.outputs if (values := readable(each)) is not None]
        if is_gather and work.inputs and self._are_indices(work.inputs[0]):
            self._pools.add("indices")
        self._totals.update(float(len(r)) for r in results if r.ndim and not is_gather)
        own = work.inputs[0].numel() if is_gather and work.inputs else 0
        if len(self._totals) < _MOST_TOTALS and all(r.numel() <= _LONGEST_TOTALS for r in results):
            found = [float(number) for result in results for number in numbers_in(result)]
            self._totals.update([sum(found[i::own]) for i in range(own)] if own else found)

    def _are_indices(self, tensor: Tensor) -> bool:
        if tensor.is_floating_point() or not 0 < tensor.numel() <= len(self._indices):
            return False
        return numbers_in(tensor) == self._indices[-tensor.numel() :]
