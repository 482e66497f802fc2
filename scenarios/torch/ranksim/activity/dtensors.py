"""Holding each new DTensor's local shape against what its placements give."""

from typing import Any

from torch import Tensor

from ..internals import dtensors
from ..internals.modes import unseen
from ..observe.placements import UnknownPlacement, held_indices
from ..rank.sources import call_site
from .events import Contradiction

_MOST_SHAPES, _LONGEST_DIMENSION = 4096, 1 << 24


class DTensors:
    def __init__(self) -> None:
        self._seen: set[tuple[Any, ...]] = set()

    def contradiction(self, tensor: Any, local: Tensor, step: int) -> Contradiction | None:
        key = (dtensors.spec_of(tensor), local.shape)
        if key in self._seen or len(self._seen) > _MOST_SHAPES:
            return None
        self._seen.add(key)
        is_too_long = max(tensor.shape, default=0) > _LONGEST_DIMENSION
        if tensor.device_mesh.get_coordinate() is None or is_too_long or local.is_meta:
            return None
        try:
            with unseen():
                expected = tuple(len(indices) for indices in held_indices(tensor))
        except UnknownPlacement:
            return None
        if expected == local.shape or not (local.numel() or all(expected)):  # empty in any shape
            return None
        operator = dtensors.running_operator()
        shapes = tuple(tensor.shape), tuple(local.shape), expected
        return Contradiction(step, call_site(), operator, str(tensor.placements), *shapes)
