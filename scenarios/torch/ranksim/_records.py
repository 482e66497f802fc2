"""ranksim.record: a rank's steps, and the values that it hands to the judge."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import itertools
import numbers
import weakref
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.optim import Optimizer

from ._core import DTYPES, MAX_DIMS, Kind, Origin, Region, encode
from ._placements import UnknownPlacement, partial_term, pieces, whole_region
from ._rank import Rank
from ._work import plain_tensor


class Tally:
    """The mean or sum of what ranks record under one name in one step.

    Which ranks take part is known only when the step is over: in a pipeline, only the last stage
    has a loss. So each records the whole result, which is worked out when the judge reads it.
    """

    def __init__(self, like: Tensor, reduce: str):
        self.result = torch.empty(like.shape, dtype=like.dtype)
        self.reduce = reduce
        self.terms: dict[int, list[Tensor]] = collections.defaultdict(list)  # by rank

    def settle(self) -> Tensor:
        if self.terms:
            terms = torch.stack([term for rank in sorted(self.terms) for term in self.terms[rank]])
            if self.reduce == "sum":
                self.result.copy_(terms.sum(0))
            else:  # the mean of equal values is that value, with no rounding
                self.result.copy_(terms[0].where((terms == terms[0]).all(0), terms.mean(0)))
            self.terms.clear()
        return self.result


class Shelf:
    """Keeps recorded values until the judge, which knows them by number, has judged them."""

    def __init__(self) -> None:
        self._values: dict[int, Tensor | Tally] = {}
        self._numbers = itertools.count(1)
        self.tallies: weakref.WeakValueDictionary[tuple[int, int, str], Tally]
        self.tallies = weakref.WeakValueDictionary()  # by variant, step and name

    def put(self, value: Tensor | Tally) -> int:
        number = next(self._numbers)
        self._values[number] = value
        return number

    def address(self, number: int) -> int:
        value = self._values[number]
        return (value.settle() if isinstance(value, Tally) else value).data_ptr()

    def release(self, number: int) -> None:
        del self._values[number]


class Record(NamedTuple):
    name: str
    kind: Kind
    origin: Origin
    region: Region
    value: Tensor | Tally


class LeadersUpdate(NamedTuple):
    gradient: Tensor
    weights: Tensor
    pushed: int  # how many elements have a gradient


def _numbered(name: str, count: int) -> str:
    return name if count == 1 else f"{name}#{count}"


class Recorder:
    """After an optimizer's update, the step ends as late as it can, so that a loss may be recorded
    on either side of the update: at the next training forward, the next update, or a name that the
    step has already. Without an optimizer, a repeated name alone ends it."""

    def __init__(self, rank: Rank, run_rank: int, shelf: Shelf):
        self.step = 0
        self.has_optimizer = False
        self._rank = rank
        self._run_rank = run_rank
        self._shelf = shelf
        self._dtypes: set[torch.dtype] = set()  # that the model computes in
        self._names: collections.Counter[str] = collections.Counter()  # of this step
        self._updates: collections.Counter[str] = collections.Counter()  # the same, by parameter
        self._updated: list[Optimizer] = []  # in this step
        self._if_last: list[Record] = []  # what --check-every skips unless no step follows

    # ---- Steps ----

    def _next_step(self) -> None:
        self._names.clear()
        self._updates.clear()
        self._updated.clear()
        self._if_last.clear()
        self.step += 1
        self._rank.call("rsi_torch_next_step", self._run_rank)

    def before_training_forward(self) -> None:
        if self._updated or not self.step:
            self._next_step()

    def before_update(self, optimizer: Optimizer) -> None:
        if optimizer in self._updated or not self.step:
            self._next_step()

    def after_update(self, optimizer: Optimizer) -> None:
        self._updated.append(optimizer)

    def finish(self) -> None:
        for record in self._if_last:
            self._hand_over(record)

    # ---- Updates; results/judge/plan.h says who follows whom ----

    def rounds_to(self, dtype: torch.dtype) -> None:
        if dtype.is_floating_point and dtype.itemsize > 1 and dtype not in self._dtypes:
            self._dtypes.add(dtype)
            self._rank.call("rsi_torch_rounds_to", self._run_rank, DTYPES[dtype])

    def nudge(self, name: str, parameter: Tensor) -> None:
        values = self.local_values(parameter)
        if values.is_floating_point():
            wide = values.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
            self._rank.call(
                "rsi_torch_nudge", self._run_rank, encode(name), wide.data_ptr(), wide.numel()
            )
            values.copy_(wide)

    def name_of_update(self, name: str) -> str:
        self._updates[name] += 1
        return _numbered(name, self._updates[name])

    def leaders_update(self, name: str, like: Tensor) -> LeadersUpdate | None:
        gradient, weights = torch.empty(2, *like.shape, dtype=torch.float64)
        described = (encode(name), ctypes.byref(whole_region(like.shape)))
        pushed = self._rank.call(
            "rsi_torch_follow", self._run_rank, *described, gradient.data_ptr(), weights.data_ptr()
        )
        return LeadersUpdate(gradient, weights, pushed) if pushed >= 0 else None

    def add_followed(self, name: str, weights: Tensor, before: Tensor, pushed: int) -> None:
        both = torch.stack([weights, before]).contiguous()
        record = Record(name, Kind.UPDATE, Origin.AT_UPDATE, whole_region(weights.shape), both)
        self._hand_over(record, both[1].data_ptr(), pushed)

    # ---- record ----

    def record(self, name: str, value: Tensor | float, reduce: str | None) -> None:
        if not isinstance(name, str) or not isinstance(value, Tensor | numbers.Real):
            self._rank.reject("record needs a name and a tensor or number")
        if reduce not in (None, "mean", "sum", "none"):
            self._rank.reject(f'record: reduce is "mean", "sum" or "none", not {reduce!r}')
        tensor = value if isinstance(value, Tensor) else self._as_tensor(value)
        if not self.step or (self._names[name] and (self._updated or not self.has_optimizer)):
            self._next_step()
        self._names[name] += 1

        reduce = reduce or ("none" if tensor.ndim else "mean")
        if reduce != "none":
            self._add_term(name, tensor, reduce)
        else:
            self.add(_numbered(name, self._names[name]), tensor, Kind.OTHER, Origin.RECORDED)

    def _as_tensor(self, number: float) -> Tensor:
        """A float from .item() is only as precise as the model, and must be judged so."""
        narrow = isinstance(number, float) and self._dtypes and torch.float64 not in self._dtypes
        return torch.tensor(float(number), dtype=torch.float32 if narrow else torch.float64)

    def _add_term(self, name: str, tensor: Tensor, reduce: str) -> None:
        values = self.local_values(tensor)
        values = values if values.is_floating_point() else values.double()
        term = values.to(torch.float64, copy=True)
        if isinstance(tensor, DTensor):
            term *= self._weight_in_mean(name, tensor, reduce)
        key = (self._rank.variant, self.step, name)
        tally = self._shelf.tallies.setdefault(key, Tally(values, reduce))
        if (tally.result.shape, tally.result.dtype, tally.reduce) != (
            values.shape,
            values.dtype,
            reduce,
        ):
            self._rank.reject(f"the records of {name} in one step differ in shape, dtype or reduce")
        if self._rank.index not in tally.terms:
            self._add(Record(name, Kind.OTHER, Origin.RECORDED, whole_region(values.shape), tally))
        tally.terms[self._rank.index].append(term)

    def _weight_in_mean(self, name: str, tensor: DTensor, reduce: str) -> int:
        """A sum over the mesh is the mean of its terms, each taken as often as there are terms."""
        with self._knowing_placements(name, tensor):
            _, terms, op = partial_term(tensor)
            if tensor.ndim or reduce != "mean" or op not in ("SUM", "AVG"):
                raise UnknownPlacement
        return terms if op == "SUM" else 1

    def add(self, name: str, tensor: Tensor, kind: Kind, origin: Origin) -> None:
        values = self.local_values(tensor)
        boxes = [(whole_region(values.shape), values)]
        if isinstance(tensor, DTensor):
            if tensor.device_mesh.get_coordinate() is None:
                return
            with self._knowing_placements(name, tensor):
                boxes = pieces(tensor, values)
        for region, box in boxes:
            copy = box.resolve_neg().clone(memory_format=torch.contiguous_format)
            self._add(Record(name, kind, origin, region, copy))

    @contextlib.contextmanager
    def _knowing_placements(self, name: str, tensor: DTensor) -> Iterator[None]:
        try:
            yield
        except UnknownPlacement:
            self._rank.reject(
                f"{name} cannot be recorded so with the placements {tensor.placements}; record "
                "its full_tensor()"
            )

    def local_values(self, tensor: Tensor) -> Tensor:
        local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
        values = plain_tensor(self._rank, local, "a record")
        self._rank.races.check(values, "record", writes=False)
        if values.dtype not in DTYPES or values.ndim > MAX_DIMS:
            self._rank.refuse(f"a record of {values.dtype} in {values.ndim} dimensions")
        return values

    def _add(self, record: Record) -> None:
        always = not record.region.ndim or record.origin == Origin.AT_UPDATE
        if always or self._rank.core.rsi_torch_wants_tensors(self._run_rank):
            self._hand_over(record)
        else:
            self._if_last.append(record)

    def _hand_over(self, record: Record, before: int = 0, pushed: int = 0) -> None:
        name, kind, origin, region, value = record
        dtype = DTYPES[(value.result if isinstance(value, Tally) else value).dtype]
        described = (encode(name), kind, origin, dtype, ctypes.byref(region), before, pushed)
        self._rank.call("rsi_torch_record", self._run_rank, *described, self._shelf.put(value))
