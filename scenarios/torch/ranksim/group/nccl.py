"""A call on a group that asked for NCCL, on virtual GPUs. The rules are those of NCCL 2.30 and of
PyTorch's ProcessGroupNCCL.

A blocking call runs on the current stream, and an async one on its communicator's. `wait` orders
the current stream and not the host, so the stream checker finds what is used too early. A call's
result is delivered by whatever can order it: its own wait, a later call's, or a synchronize.
"""

from __future__ import annotations

import collections
import warnings
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
import torch.distributed as dist
from torch import Tensor

from ..device import node
from ..internals import cuda
from ..rank.rank import Rank
from . import races, rules
from .buffers import DTYPES
from .gpu_work import GpuWork
from .rules import MESSAGES
from .store import BusStore
from .work import Work

if TYPE_CHECKING:
    from .group import Group

_MOST_PENDING = 256  # a script need never wait, but their buffers must not pile up
_REDUCTIONS = {"all_reduce", "all_reduce_coalesced", "reduce", "reduce_scatter"}


class Communicator:
    """NCCL makes one at a group's first call on a GPU, which thus waits for all members. Unless the
    group was given its GPU beforehand, a pair's plain messages get one of their own."""

    def __init__(self, group: Group, device: int, peer: int | None, first_call: str):
        rank = group.owner
        members = range(group.size()) if peer is None else sorted({group.rank(), peer})
        earlier = sum(other == peer for _, other in group.communicators)
        whose = (
            "all members"
            if peer is None
            else f"rank {group.world_ranks[peer]}'s first plain message"
        )
        store = BusStore(rank, f"{group.identity} nccl {earlier} {peer is None or members}")
        own = f"{node.name_of_gpu(device)}: rank {rank.index}"
        what = f"{first_call}, whose new NCCL communicator in group {group.bus_name} needs {whose},"
        _check_gpus(store.exchange(own, len(members), what))

        self.stream = cuda.new_communication_stream(device)
        self.pending: collections.deque[NcclWork] = collections.deque()
        self.number, self.members = group.number, list(members)
        self.is_of_pair = peer is not None
        if self.is_of_pair:
            self.number = next(rank.group_numbers)
            ranks = [group.world_ranks[member] for member in members]
            name = f"{group.bus_name[:40]}, unbatched"
            rank.link.ask({"do": "group", "group": self.number, "name": name, "members": ranks})

    def complete_through(self, last: NcclWork, timeout: float | None = None) -> None:
        while last in self.pending:
            self.pending[0].complete_alone(timeout)
            self.pending.popleft()


def _check_gpus(places: list[str]) -> None:
    by_gpu = collections.defaultdict(list)
    for gpu, _, rank in (place.partition(": ") for place in places):
        by_gpu[gpu].append(rank)
    for gpu, ranks in sorted(by_gpu.items()):
        if len(ranks) > 1:
            raise dist.DistBackendError(
                f"NCCL error: Duplicate GPU detected: {' and '.join(ranks[:2])} are both on "
                f"{gpu}. Call torch.cuda.set_device(LOCAL_RANK) first."
            )


def communicator_of(group: Group, device: int, peer: int | None, first_call: str) -> Communicator:
    peer = None if group.bound_device_id or group.owner.batch_depth else peer
    if group.clash:
        group.owner.fail("mismatch", group.clash)
    if (device, peer) not in group.communicators:
        group.communicators[device, peer] = Communicator(group, device, peer, first_call)
    return group.communicators[device, peer]


def device_of_barrier(group: Group, options: Any) -> int:
    """With nothing to go by, PyTorch guesses."""
    given = [*getattr(options, "device_ids", ())]
    bound = [group.bound_device_id.index] if group.bound_device_id else []
    used = sorted(device for device, _ in group.communicators)
    return int([*given, *bound, *used, group.owner.index % torch.cuda.device_count()][0])


def complete_all() -> None:
    for work in list(Rank.current.unwaited) if Rank.current else ():
        if isinstance(work, NcclWork):
            work.complete(None)


def _is_contiguous(tensor: Tensor) -> bool:
    layout = rules.CHANNELS_LAST.get(tensor.ndim, torch.contiguous_format)
    return tensor.is_contiguous() or tensor.is_contiguous(memory_format=layout)


class NcclWork(GpuWork):
    def __init__(self, group: Group, kind: str, is_async: bool, device: int, peer: int | None):
        super().__init__(group, kind, is_async, device)
        self._communicator = communicator_of(group, device, peer, kind)
        self._batch = group.owner.batch_number if group.owner.batch_depth else None

    # ---- What NCCL makes of the call ----

    def note_if_gloo(self, what: str) -> None:
        pass

    def bus_op(self, name: str, dtype: torch.dtype) -> str:
        if name.lower() in rules.BITWISE:
            raise ValueError(f"Cannot use ReduceOp.{name} with NCCL")
        if name == "AVG" and dtype == torch.bool:
            raise TypeError("Cannot use ReduceOp.AVG with boolean inputs")
        return super().bus_op(name, dtype)

    def _moves_version_counter(self) -> bool:
        return self.has_list and self.kind == "all_gather"

    def _as_sent(self, tensor: Tensor, is_listed: bool) -> Tensor:
        is_bytes = tensor.itemsize == 1 and self.kind not in _REDUCTIONS
        if tensor.dtype == torch.int16 or not (tensor.dtype in DTYPES or is_bytes):
            raise TypeError(
                f"Input tensor data type is not supported for NCCL process group: {tensor.dtype}"
            )
        tensor = tensor if tensor.dtype in DTYPES else tensor.view(torch.uint8)
        if tensor.is_contiguous() or (is_listed and self.kind in ("all_gather", "reduce_scatter")):
            return tensor  # a list's tensors are copied
        stored = rules.in_memory_order(tensor)
        is_unchecked = self.kind in ("reduce_scatter", "all_reduce_coalesced") or self.is_coalesced
        if is_unchecked and not self.has_list and not _is_contiguous(tensor):
            self.rank.fail(
                "check",
                f"{self.kind} at {self.site} got a tensor that is not contiguous (shape "
                f"{list(tensor.shape)}, strides {list(tensor.stride())}); NCCL would take its "
                "memory as it lies and give a wrong result, so make it contiguous",
            )
        if self.kind in MESSAGES and stored.is_contiguous():
            warnings.warn("Detected non-contiguous tensor in P2P operations.", stacklevel=2)
        elif not _is_contiguous(tensor):
            raise ValueError("Tensors must be contiguous")
        return stored

    def _check_against_others(self, part: Tensor, reads: bool, writes: bool) -> None:
        """Calls may be chained on one tensor, and then the earlier one's result is needed now."""
        for other in list(self._communicator.pending) if reads else ():
            is_earlier = self._batch is None or other._batch != self._batch
            if is_earlier and any(races.overlap(part, output) for output in other.outputs):
                self._communicator.complete_through(other)

    def post(self, kind: str, **fields: Any) -> Work:
        fields |= {"backend": "nccl", "group": self._communicator.number}
        if kind in MESSAGES:
            fields["root"] = self._communicator.members.index(fields["root"])
            fields |= {"ignored_tag": fields.pop("tag"), "in_order": self._communicator.is_of_pair}
        return super().post(kind, **fields)

    # ---- Streams ----

    def _stream(self) -> torch.Stream:
        return self._communicator.stream if self.is_async else super()._stream()

    def _run_on_stream(self) -> None:
        """One communicator runs its calls in order, whatever their streams."""
        own, current = self._communicator.stream, torch.cuda.current_stream(self.device)
        own.wait_stream(current)
        if not self.is_async:
            current.wait_stream(own)
        self._launch_on(self._stream(), keeps_them=self.is_async)
        if not self.is_async:
            own.wait_stream(current)

    def launch(self) -> Work:
        pending = self._communicator.pending
        if pending and not self.is_async:
            self._communicator.complete_through(pending[-1])
        super().launch()
        if self.is_async:
            pending.append(self)
        if len(pending) > _MOST_PENDING and self._batch is None:
            self._communicator.complete_through(pending[0])
        if self.kind == "barrier" and not self.is_async:
            self.wait()
        return self

    def _guard_buffers(self) -> None:
        pass

    def complete_alone(self, timeout: float | None) -> None:
        super().complete(timeout)

    def complete(self, timeout: float | None) -> None:
        self._communicator.complete_through(self, timeout)

    def wait(self, timeout: timedelta | None = None) -> bool:
        super().wait(timeout)
        if self.event and (timeout or self.kind == "barrier"):
            self.event.synchronize()
        return True

    def settle_at_end(self) -> None:
        if self.has_timed_out:
            super().settle_at_end()
        else:
            self.complete(None)

    def _future_stream(self) -> torch.Stream | None:
        return self._communicator.stream
