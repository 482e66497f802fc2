"""One call of torch.distributed on its way over the bus: its buffers, and the wait for them."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn

import torch
from torch import Tensor

from ..internals.c10d import WorkBase
from ..internals.profiling import add_async_event, is_profiling
from ..messages import Message
from ..rank.link import NotYet, Stopped
from ..rank.memory import Block
from ..rank.rank import Rank
from ..rank.sources import call_site, called_by_torch
from . import buffers, rules

if TYPE_CHECKING:
    from .group import Group

_NO_BUFFER = -1
_PROFILER_NAMES = {"all_reduce_coalesced": "all_reduce", "all_to_all_single": "all_to_all"}


class _Buffer(NamedTuple):
    block: Block
    parts: list[Tensor]
    is_output: bool


def raise_timeout(rank: Rank, error: Exception, what: str, wait: Callable[[], object]) -> NoReturn:
    rank.first_timeout = rank.first_timeout or what
    vars(error)["wait_without_timeout"] = wait
    raise error from None


class Work(WorkBase):
    """Give it each bus call's tensors and `post` that call; then `launch` it."""

    def __init__(self, group: Group, kind: str, is_async: bool):
        super().__init__()
        self.group = group
        self.rank = group.owner
        self.kind = kind
        self.site = call_site(comparable=True)
        self.is_async = is_async
        self.is_torchs = is_async and called_by_torch()
        self.is_unordered = threading.current_thread() is not threading.main_thread()
        self.is_overtaken = False  # by another receive into the same tensor
        self.has_timed_out = False
        self.has_list = self.is_coalesced = False  # of the call's form
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.results: list[Tensor] = []
        self.peer = -1
        self._dtype: torch.dtype | None = None
        self._buffers: list[_Buffer] = []
        self._numbers: list[int] = []  # of the bus's works that are in flight
        self._as_left: list[tuple[Tensor, int, int]] = []  # with address and checksum
        self._waiting = threading.Lock()

    # ---- What the backend makes of the call; group/nccl.py has other answers ----

    def note_if_gloo(self, what: str) -> None:
        rules.note_if_gloo(self, what)

    def bus_op(self, name: str, dtype: torch.dtype) -> str:
        return rules.bus_op(self, name, dtype)

    def _plain(self, tensor: Tensor, writes: bool) -> Tensor:
        return buffers.plain_tensor(self.rank, tensor, self.kind)

    def _as_sent(self, tensor: Tensor, is_listed: bool) -> Tensor:
        return rules.as_sent(self, tensor)

    def _check_against_others(self, part: Tensor, reads: bool, writes: bool) -> None:
        self.rank.races.check_call(self, part, writes)

    def _moves_version_counter(self) -> bool:
        return rules.moves_version_counter(self)

    # ---- Describing the call ----

    def read(self, tensors: Sequence[Tensor], is_listed: bool = False) -> int:
        """Where the bus finds the tensors' elements, one after the other."""
        parts = self._admit(tensors, is_listed, reads=True, writes=False)
        self.inputs += parts
        return self._lend(parts, is_input=True, is_output=False)

    def write(self, tensors: Sequence[Tensor], is_listed: bool = False, reads: bool = False) -> int:
        """The same, for tensors that get the buffer's contents at the wait."""
        parts = self._admit(tensors, is_listed, reads, writes=True)
        self.outputs += parts
        self.results += tensors
        return self._lend(parts, is_input=reads, is_output=True)

    def _admit(
        self, tensors: Sequence[Tensor], is_listed: bool, reads: bool, writes: bool
    ) -> list[Tensor]:
        self.has_list |= is_listed
        parts = [self._as_sent(self._plain(tensor, writes), is_listed) for tensor in tensors]
        for part in parts:
            self._check_against_others(part, reads, writes)
            if self._dtype not in (None, part.dtype):
                raise RuntimeError(f"{self.kind}: the tensors mix {self._dtype} and {part.dtype}")
            self._dtype = part.dtype
        return parts

    def _lend(self, parts: list[Tensor], is_input: bool, is_output: bool) -> int:
        if not parts:
            return _NO_BUFFER
        block = self.rank.memory.take(sum(part.nbytes for part in parts))
        self._buffers.append(_Buffer(block, parts, is_output))
        if is_input:
            buffers.pack(parts, block.address)
        return block.offset

    def count(self, *tensors: Tensor) -> int:
        """Of the bus's elements, once the tensors have been given."""
        return sum(tensor.nbytes for tensor in tensors) // (self._dtype or torch.uint8).itemsize

    def post(self, kind: str, **fields: Any) -> Work:
        rank, site = self.rank, self.site
        if site and not self.is_torchs and len(self.results) == 1:
            site += rank.watcher.note_on(self.results[0])
        if fields.get("op") in ("min", "max") and fields.get("backend") != "nccl":
            rules.warn_of_nan(self, fields["op"])
        number = rank.take_work_number()
        request = {"do": "call", "kind": kind, "group": self.group.number, "work": number, **fields}
        request["site"], request["dtype"] = site, buffers.DTYPES[self._dtype or torch.uint8]
        if self.group.is_as_asked:
            request.setdefault("backend", "gloo")
        if self.is_unordered:
            request["unordered"] = True
        self._dtype = None
        self.group.collectives += kind not in ("send", "recv")
        if rank.observer:
            rank.observer.note_call(self, kind, fields)
        if self.is_async:
            rank.link.ask(request)
            self._numbers.append(number)
        else:
            rank.until(request, again={"do": "wait", "work": number})
            rank.give_back_work_number(number)
        return self

    def launch(self) -> Work:
        if is_profiling():
            event = _PROFILER_NAMES.get(self.kind, self.kind)
            if isinstance(self, ReceiveFromAnyone):
                event = "recvAnySource"
            add_async_event(f"gloo:{event}", self.inputs or self.results)
        if not self.is_async:
            self._deliver()
            return self
        self.rank.unwaited[self] = None
        self._guard_buffers()
        self.group.add_to_batch(self)
        return self

    # ---- In flight: a missing or late wait must fail every time, and not now and then ----

    def _guard_buffers(self) -> None:
        self._spoil_outputs()
        self._as_left = [
            (part, part.data_ptr(), self._checksum(part)) for part in self.inputs + self.outputs
        ]
        if not self.is_torchs:
            self.rank.races.add(self)

    def _spoil_outputs(self) -> None:
        for part in self.outputs:
            if part.is_floating_point() and buffers.is_flat(part):
                ctypes.memset(part.data_ptr(), 0xFF, part.nbytes)  # a NaN in every float type
        if self.kind == "all_gather":  # in place, its own block may still be read
            for block, parts, is_output in self._buffers:
                if not is_output and all(map(buffers.is_flat, parts)):
                    buffers.unpack(block.address, parts)

    def _checksum(self, part: Tensor) -> int:
        return self.rank.checksum(part.data_ptr(), part.nbytes) if buffers.is_flat(part) else 0

    def _check_untouched(self) -> None:
        for part, address, checksum in self._as_left:
            if part.data_ptr() != address:
                self.fail_as_race("was freed or resized")
            if self._checksum(part) != checksum and not self.is_overtaken:
                self.fail_as_race("changed")

    def fail_as_race(self, fate: str) -> NoReturn:
        self.rank.fail(
            "race",
            f"write before wait: a buffer of {self.kind} at {self.site} {fate} while the call was "
            "in flight",
        )

    def _deliver(self) -> None:
        for block, parts, is_output in self._buffers:
            if is_output:
                buffers.unpack(block.address, parts)
            self.rank.memory.give_back(block)
        self._buffers, self._as_left = [], []
        if self._moves_version_counter():
            torch.autograd.graph.increment_version(self.results)
        for action in self.rank.at_delivery:
            action(self)

    def complete(self, timeout: float | None) -> None:
        """Raises NotYet."""
        with self._waiting:
            if self not in self.rank.unwaited:
                return
            while self._numbers:
                self.rank.until({"do": "wait", "work": self._numbers[0]}, timeout)
                self.rank.give_back_work_number(self._numbers.pop(0))
            self._check_untouched()
            del self.rank.unwaited[self]
            self.rank.races.remove(self)
            self._deliver()

    def settle_at_end(self) -> None:
        """What is left in flight after this is a finding."""
        if self.has_timed_out:
            for number in self._numbers:
                self.rank.link.ask({"do": "forget", "work": number})
        elif self.is_torchs:  # it waits for a functional collective only if its result is used
            self.wait()

    def give_up(self) -> None:
        self.has_timed_out = True
        self.rank.races.remove(self)

    # ---- torch.distributed.Work ----

    def wait(self, timeout: timedelta | None = None) -> bool:
        try:
            self.complete(timeout.total_seconds() if timeout else None)
        except NotYet:
            self.give_up()
            error = RuntimeError(f"Operation timed out! {self.kind} waited for {timeout}")
            raise_timeout(self.rank, error, f"{self.kind} at {self.site}", self.wait)
        return True

    def is_completed(self) -> bool:
        """It is true unless the call needs something more of this rank."""
        try:
            self.complete(timeout=0)
        except NotYet:
            return False
        return True

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self.results or self.inputs

    def _new_future(self) -> torch.futures.Future[Any]:
        return torch.futures.Future()

    def _fulfil(self, future: torch.futures.Future[Any]) -> None:
        future.set_result(self.result())

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        """C++ waits for a future where the bus cannot see it, so a thread waits in its place."""
        future = self._new_future()

        def fulfil() -> None:
            try:
                self._fulfil(future)
            except Stopped:
                future.set_exception(RuntimeError("ranksim has ended the run"))

        if self.is_torchs or Work.is_completed(self):
            self._fulfil(future)
        else:
            threading.Thread(target=fulfil).start()
        return future

    def source_rank(self) -> int:
        return self.peer


class ReceiveFromAnyone(Work):
    """At its wait it takes the lowest rank's message, once all that can be sent have been."""

    def __init__(self, group: Group, tensors: Sequence[Tensor], tag: int):
        super().__init__(group, "recv", is_async=True)
        target = self.write(tensors)
        self._fields: Message = {"target": target, "count": self.count(*tensors), "tag": tag}
        self.launch()

    def complete(self, timeout: float | None) -> None:
        if self.peer < 0:
            asked = {"do": "sender", "group": self.group.number, "tag": self._fields["tag"]}
            asked["what"] = f"recv from any rank at {self.site}"
            self.peer = self.rank.until(asked, timeout)
            self.post("recv", root=self.peer, **self._fields)
        super().complete(timeout)

    def settle_at_end(self) -> None:
        if self.peer < 0 and not self.has_timed_out:
            self.rank.fail("check", f"never waited for recv from any rank at {self.site}")
        super().settle_at_end()


class Batch(Work):
    """The calls of a coalescing manager, or NCCL's batch of messages, waited for as one."""

    def __init__(self, group: Group, works: list[Work]):
        super().__init__(group, "batch", is_async=True)
        self._works = works
        self.results = [tensor for work in works for tensor in work.results]

    def complete(self, timeout: float | None) -> None:
        for work in self._works:
            work.complete(timeout)

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self._works)

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def _new_future(self) -> torch.futures.Future[Any]:
        return self._works[0]._new_future() if self._works else super()._new_future()
