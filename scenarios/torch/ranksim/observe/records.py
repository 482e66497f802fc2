"""ranksim.record: a rank's steps, and the values that it hands to the judge."""

from __future__ import annotations

import collections
import contextlib
import numbers
from collections.abc import Iterator
from enum import Enum
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor
from torch.optim import Optimizer

from ..group import buffers
from ..internals.tensors import is_dtensor, local_part
from ..messages import Message, printable
from .placements import UnknownPlacement, boxes_of, partial_term

if TYPE_CHECKING:
    from torch.distributed.tensor import DTensor

    from ..rank.memory import Block
    from ..rank.rank import Rank

_MOST_DIMS = 8
_OPEN_TERMS = 0  # as many as the ranks record


class Kind(Enum):
    OTHER = "other"
    PARAMETER = "parameter"
    GRADIENT = "gradient"
    UPDATE = "update"


class Origin(Enum):
    RECORDED = "recorded"
    AUTOMATIC_PARAMETER = "watched"
    AT_UPDATE = "at update"


class Record(NamedTuple):
    name: str
    kind: Kind
    origin: Origin
    region: Message  # empty for a whole tensor
    values: Tensor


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

    def __init__(self, rank: Rank):
        self.step = 0
        self.has_optimizer = False
        self._rank = rank
        self._dtypes: set[torch.dtype] = set()  # that the model computes in
        self._names: collections.Counter[str] = collections.Counter()  # of this step
        self._updates: collections.Counter[str] = collections.Counter()  # the same, by parameter
        self._updated: list[Optimizer] = []  # in this step
        self._if_last: list[Record] = []  # what --check-every skips unless no step follows

    # ---- Steps ----

    def _next_step(self) -> None:
        if self.step == self._rank.welcome.max_steps:
            self._rank.cut_short()
        self._names.clear()
        self._updates.clear()
        self._updated.clear()
        self._if_last.clear()
        self.step += 1
        self._rank.link.ask({"do": "step"})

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
        self._if_last.clear()

    # ---- Updates; results/judge/plan.h says who follows whom ----

    def rounds_to(self, dtype: torch.dtype) -> None:
        if dtype.is_floating_point and dtype.itemsize > 1 and dtype not in self._dtypes:
            self._dtypes.add(dtype)
            self._rank.link.ask({"do": "rounds to", "dtype": buffers.DTYPES[dtype]})

    def nudge(self, name: str, parameter: Tensor) -> None:
        values = self.local_values(parameter)
        if values.is_floating_point():
            wide = values.to(torch.float64, copy=True, memory_format=torch.contiguous_format)
            with self._block(wide.nbytes) as block:
                buffers.pack([wide], block.address)
                self._ask_about("nudge", name, wide, block)
                buffers.unpack(block.address, [wide])
            values.copy_(wide)

    @contextlib.contextmanager
    def _block(self, size: int) -> Iterator[Block]:
        block = self._rank.memory.take(size)
        yield block
        self._rank.memory.give_back(block)

    def _ask_about(self, what: str, name: str, like: Tensor, block: Block) -> Message:
        described = {"name": printable(name), "shape": list(like.shape), "target": block.offset}
        return self._rank.link.ask({"do": what, **described})

    def name_of_update(self, name: str) -> str:
        self._updates[name] += 1
        return _numbered(name, self._updates[name])

    def leaders_update(self, name: str, like: Tensor) -> LeadersUpdate | None:
        both = torch.empty(2, *like.shape, dtype=torch.float64, device="cpu")
        with self._block(both.nbytes) as block:
            pushed = self._ask_about("follow", name, like, block)["value"]
            buffers.unpack(block.address, [both])
        return LeadersUpdate(both[0], both[1], pushed) if pushed >= 0 else None

    def add_followed(self, name: str, weights: Tensor, before: Tensor, pushed: int) -> None:
        self._hand_over(
            Record(name, Kind.UPDATE, Origin.AT_UPDATE, {"pushed": pushed}, weights), before
        )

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
        dtype = torch.float32 if narrow else torch.float64
        return torch.tensor(float(number), dtype=dtype, device="cpu")

    def _add_term(self, name: str, tensor: Tensor, reduce: str) -> None:
        values = self.local_values(tensor)
        values = values if values.is_floating_point() else values.double()
        if is_dtensor(tensor):
            values = values * self._weight_in_mean(name, tensor, reduce)
        region = {"terms": _OPEN_TERMS, "op": "avg" if reduce == "mean" else "sum"}
        self._add(Record(name, Kind.OTHER, Origin.RECORDED, region, values))

    def _weight_in_mean(self, name: str, tensor: DTensor, reduce: str) -> int:
        """A sum over the mesh is the mean of its terms, each taken as often as there are terms."""
        with self._knowing_placements(name, tensor):
            _, terms, op = partial_term(tensor)
            if tensor.ndim or reduce != "mean" or op not in ("sum", "avg"):
                raise UnknownPlacement
        return terms if op == "sum" else 1

    def add(self, name: str, tensor: Tensor, kind: Kind, origin: Origin) -> None:
        values = self.local_values(tensor)
        boxes: list[tuple[Message, Tensor]] = [({}, values)]
        if is_dtensor(tensor):
            if tensor.device_mesh.get_coordinate() is None:
                return
            with self._knowing_placements(name, tensor):
                boxes = boxes_of(tensor, values)
        for region, box in boxes:
            self._add(Record(name, kind, origin, region, box))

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
        values = buffers.plain_tensor(self._rank, local_part(tensor), "a record").data
        self._rank.races.check(values, "record", writes=False)
        if values.dtype not in buffers.DTYPES or values.ndim > _MOST_DIMS:
            self._rank.refuse(f"a record of {values.dtype} in {values.ndim} dimensions")
        return values

    def _add(self, record: Record) -> None:
        every = self._rank.welcome.check_every
        is_checked = not self.step or (every and self.step % every == 0)
        if is_checked or not record.values.ndim or record.origin == Origin.AT_UPDATE:
            self._hand_over(record)
        else:
            self._if_last.append(record._replace(values=record.values.clone()))

    def _hand_over(self, record: Record, *more: Tensor) -> None:
        name, kind, origin, region, values = record
        request = {"do": "record", "name": printable(name), "kind": kind.value, **region}
        request |= {"origin": origin.value, "dtype": buffers.DTYPES[values.dtype]}
        with self._block(values.nbytes * (1 + len(more))) as block:
            buffers.pack([values, *more], block.address)
            self._rank.link.ask({**request, "shape": list(values.shape), "source": block.offset})
