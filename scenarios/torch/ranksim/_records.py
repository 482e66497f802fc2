"""ranksim.record and ranksim.watch: a rank's steps, and the values that it hands to the judge."""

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
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel
from torch.optim import Optimizer

from ._core import DTYPES, MAX_DIMS, Kind, Origin, Region, encode
from ._placements import UnknownPlacement, partial_term, pieces, whole_region
from ._rank import Rank
from ._work import plain_tensor

_WRAPPER_NAMES = {"_checkpoint_wrapped_module", "_orig_mod"}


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


def _named_parameters(model: Module, prefix: str) -> dict[str, Tensor]:
    """Under the names that they have without wrappers, so that the reference needs none."""
    while isinstance(model, DistributedDataParallel):
        model = model.module
    return {
        prefix + ".".join(part for part in name.split(".") if part not in _WRAPPER_NAMES): parameter
        for name, parameter in model.named_parameters()
    }


class Recorder:
    """After an optimizer's update, the step ends as late as it can, so that a loss may be recorded
    on either side of the update: at the next training forward, the next update, or a name that the
    step has already. Without an optimizer, a repeated name alone ends it."""

    def __init__(self, rank: Rank, run_rank: int, shelf: Shelf, is_nudged: bool):
        self.step = 0
        self.has_optimizer = False
        self._rank = rank
        self._run_rank = run_rank
        self._shelf = shelf
        self._nudges = torch.Generator().manual_seed(rank.variant) if is_nudged else None
        self._parameters: dict[str, Tensor] = {}
        self._watched: dict[Optimizer, dict[str, Tensor]] = {}
        self._names: collections.Counter[str] = collections.Counter()  # of this step
        self._updated: list[Optimizer] = []  # in this step
        self._if_last: list[Record] = []  # what --check-every skips unless no step follows

    # ---- Steps ----

    def _next_step(self) -> None:
        self._names.clear()
        self._updated.clear()
        self._if_last.clear()
        self.step += 1
        self._rank.call("rsi_torch_next_step", self._run_rank)

    def before_forward(self, module: Module) -> None:
        if (self._updated or not self.step) and module.training and torch.is_grad_enabled():
            self._next_step()

    def before_update(self, optimizer: Optimizer) -> None:
        if optimizer in self._updated or not self.step:
            self._next_step()
        # In the order of backward, so that the first to differ is nearest to the cause.
        for name, parameter in reversed(self._watched.get(optimizer, {}).items()):
            if parameter.grad is not None:
                gradient = parameter.grad.to_dense() if parameter.grad.is_sparse else parameter.grad
                self._add_placed(name + ".grad", gradient, Kind.GRADIENT)

    def after_update(self, optimizer: Optimizer) -> None:
        for name, parameter in self._watched.get(optimizer, {}).items():
            self._add_placed(name, parameter, Kind.PARAMETER)
        self._updated.append(optimizer)

    def finish(self) -> None:
        for record in self._if_last:
            self._hand_over(record)

    # ---- watch ----

    def watch(self, model: Module, optimizer: Optimizer, prefix: str) -> None:
        if not isinstance(optimizer, Optimizer):
            optimizer = getattr(optimizer, "optimizer", optimizer)  # as in MMEngine's OptimWrapper
        if not isinstance(model, Module) or not isinstance(optimizer, Optimizer):
            self._rank.reject("watch needs a torch.nn.Module and a torch.optim.Optimizer")
        named = _named_parameters(model, prefix)
        for name, parameter in named.items():
            if name not in self._parameters:
                self._parameters[name] = parameter
                if self._nudges:
                    self._nudge(parameter, self._nudges)
                if not self.step:
                    self._add_placed(name, parameter, Kind.PARAMETER)
            elif self._parameters[name] is not parameter:
                self._rank.reject(f"two watched models have a {name}; give one of them a prefix")

        # Optimizers may share a model out. One that works on master copies stands for all of it.
        updated = {id(p) for group in optimizer.param_groups for p in group["params"]}
        own = {name: parameter for name, parameter in named.items() if id(parameter) in updated}
        self._watched.setdefault(optimizer, {}).update(own or named)

    def _nudge(self, parameter: Tensor, generator: torch.Generator) -> None:
        """Moves each element by up to one rounding error, to show the judge what that does."""
        values = self._local_values(parameter)
        if values.is_floating_point():
            shift = torch.rand(values.shape, generator=generator, dtype=torch.float64) * 2 - 1
            values.copy_(values + values * shift * torch.finfo(values.dtype).eps)

    def note_on(self, tensor: Tensor) -> str:
        """Adds to a call site, since a loop may reduce gradients in any order from one line."""
        owners = (name for name, parameter in self._parameters.items() if parameter.grad is tensor)
        return next((f" ({name}.grad)" for name in owners), "")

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
            repeats = self._names[name]
            self._add_placed(name if repeats == 1 else f"{name}#{repeats}", tensor, Kind.OTHER)

    def _as_tensor(self, number: float) -> Tensor:
        """A float from .item() is only as precise as the model, and must be judged so."""
        dtypes = {parameter.dtype for parameter in self._parameters.values()}
        narrow = isinstance(number, float) and dtypes and torch.float64 not in dtypes
        return torch.tensor(float(number), dtype=torch.float32 if narrow else torch.float64)

    def _add_term(self, name: str, tensor: Tensor, reduce: str) -> None:
        values = self._local_values(tensor)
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

    def _add_placed(self, name: str, tensor: Tensor, kind: Kind) -> None:
        origin = Origin.RECORDED if kind == Kind.OTHER else Origin.AUTOMATIC_PARAMETER
        values = self._local_values(tensor)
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

    def _local_values(self, tensor: Tensor) -> Tensor:
        local = tensor._local_tensor if isinstance(tensor, DTensor) else tensor
        values = plain_tensor(self._rank, local, "a record")
        self._rank.races.check(values, "record", writes=False)
        if values.dtype not in DTYPES or values.ndim > MAX_DIMS:
            self._rank.refuse(f"a record of {values.dtype} in {values.ndim} dimensions")
        return values

    def _add(self, record: Record) -> None:
        if not record.region.ndim or self._rank.core.rsi_torch_wants_tensors(self._run_rank):
            self._hand_over(record)
        else:
            self._if_last.append(record)

    def _hand_over(self, record: Record) -> None:
        name, kind, origin, region, value = record
        dtype = DTYPES[(value.result if isinstance(value, Tally) else value).dtype]
        described = (encode(name), kind, origin, dtype, ctypes.byref(region))
        self._rank.call("rsi_torch_record", self._run_rank, *described, self._shelf.put(value))
