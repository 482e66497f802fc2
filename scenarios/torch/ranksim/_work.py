"""One call of torch.distributed on its way over the bus: its buffers, and the wait for them."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import torch
import torch.distributed as dist
from torch import Tensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor

from ._core import DTYPES, OPS, Status, encode
from ._rank import Rank
from ._sources import call_site, called_by_torch, is_standing_in

# How gloo treats strides. Kinds of call that are not listed copy their tensors.
_IGNORE_STRIDES = {"all_reduce", "broadcast", "reduce", "scatter"}
_REFUSE_STRIDES = {"send", "recv", "all_to_all_single"}


def plain_tensor(rank: Rank, tensor: Tensor, use: str) -> Tensor:
    """The tensor's values as the C library can read them, still in its memory."""
    if isinstance(tensor, AsyncCollectiveTensor):
        tensor = tensor.trigger_wait()  # type: ignore[no-untyped-call]
    if tensor.device.type != "cpu":
        rank.refuse(f"{use} of a {tensor.device.type} tensor")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        rank.refuse(f"{use} of a sparse, quantized or nested tensor")
    if type(tensor).__torch_dispatch__ is not Tensor.__torch_dispatch__:
        rank.refuse(f"{use} of a {type(tensor).__name__}")
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        rank.reject(f"{use} of a tensor whose storage has been freed")
    tensor = tensor.data
    return torch.view_as_real(tensor) if tensor.is_complex() else tensor


class Work(dist.Work):
    def __init__(self, rank: Rank, kind: str, is_async: bool):
        super().__init__()
        self.rank = rank
        self.kind = kind
        self.site = call_site()
        self.is_async = is_async
        self.is_torchs = is_async and called_by_torch()
        self.inputs: list[Tensor] = []
        self.outputs: list[Tensor] = []
        self.peer = -1
        self._result: list[Tensor] = []
        self._dtype: torch.dtype | None = None
        self._buffers: list[tuple[Tensor, int]] = []  # with the address that the bus was given
        self._to_unpack: list[tuple[Tensor, list[Tensor]]] = []
        self._handles: list[ctypes.c_void_p] = []

    # ---- Describing the call ----

    def read(self, tensors: Sequence[Tensor]) -> int:
        """The address of the tensors' elements, one after the other. 0 if there are none."""
        parts = self._admit(tensors, writes=False)
        self.inputs += parts
        return self._lend(parts, writes=False)

    def write(self, tensors: Sequence[Tensor]) -> int:
        """The same, for tensors that get the buffer's contents at the wait."""
        parts = self._admit(tensors, writes=True)
        self.outputs += parts
        self._result += tensors
        return self._lend(parts, writes=True)

    def _admit(self, tensors: Sequence[Tensor], writes: bool) -> list[Tensor]:
        parts = [self._as_sent(plain_tensor(self.rank, tensor, self.kind)) for tensor in tensors]
        for part in parts:
            self.rank.races.check(part, self.kind, writes)
            if part.dtype not in DTYPES:
                self.rank.refuse(f"{self.kind} of {part.dtype}")
            if self._dtype not in (None, part.dtype):
                raise ValueError(f"{self.kind}: the tensors mix {self._dtype} and {part.dtype}")
            self._dtype = part.dtype
        return parts

    def _as_sent(self, tensor: Tensor) -> Tensor:
        """To heed strides where gloo does not would hide the bugs that come of it."""
        if tensor.is_contiguous() or self.kind not in _IGNORE_STRIDES | _REFUSE_STRIDES:
            return tensor
        if self.kind in _REFUSE_STRIDES:
            raise ValueError(f"{self.kind}: the tensor must be contiguous")
        stored = tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))
        if not stored.is_contiguous():
            self.rank.fail(
                Status.CHECK,
                f"{self.kind} at {self.site} got a tensor with gaps (shape {list(tensor.shape)}, "
                f"strides {list(tensor.stride())}); gloo would use the wrong elements, so make it "
                "contiguous",
            )
        self.site += f" (strides {list(tensor.stride())})"  # members that differ get a warning
        return stored

    def _lend(self, parts: list[Tensor], writes: bool) -> int:
        if not parts:
            return 0
        buffer = parts[0]
        if len(parts) > 1 or not buffer.is_contiguous() or buffer.is_neg():
            buffer = torch.cat([part.resolve_neg().reshape(-1) for part in parts])
            if writes:
                self._to_unpack.append((buffer, parts))
        self._buffers.append((buffer, buffer.data_ptr()))
        return buffer.data_ptr()

    @property
    def dtype(self) -> int:
        return DTYPES[self._dtype or torch.uint8]

    def op(self, asked: dist.ReduceOp.RedOpType) -> int:
        name = asked.name
        if self._dtype == torch.bool:
            name = {"SUM": "MAX", "AVG": "AVG of booleans"}.get(name, name)  # true + true is true
        if name not in OPS:
            self.rank.refuse(f"ReduceOp.{name}")
        return OPS[name]

    def post(self, function: str, *arguments: object) -> Work:
        """Makes the bus call that takes the buffers given since the last one."""
        rank, handle = self.rank, ctypes.c_void_p()
        if not self.is_torchs and len(self._result) == 1:
            self.site += rank.watcher.note_on(self._result[0])
        rank.core.rs_call_site(rank.handle, encode("" if is_standing_in() else self.site))
        rank.call(function, *arguments, ctypes.byref(handle) if self.is_async else None)
        self._dtype = None
        if not self.is_async:
            self._unpack()
            return self
        self._handles.append(handle)
        rank.unwaited[self] = None
        if not self.is_torchs:
            rank.races.add(self)
        return self

    def _unpack(self) -> None:
        for buffer, parts in self._to_unpack:
            for part, values in zip(parts, buffer.split([p.numel() for p in parts]), strict=True):  # type: ignore[no-untyped-call]
                part.copy_(values.view(part.shape))
        self._to_unpack.clear()
        self._buffers.clear()

    # ---- torch.distributed.Work ----

    def wait(self, timeout: object = None) -> bool:
        if self not in self.rank.unwaited:
            return True
        if any(buffer.data_ptr() != address for buffer, address in self._buffers):
            self.rank.fail(
                Status.RACE,
                f"write before wait: a buffer of {self.kind} at {self.site} was freed or resized "
                "while the call was in flight",
            )
        for handle in self._handles:
            self.rank.call("rs_wait", handle)
        del self.rank.unwaited[self]
        self.rank.races.remove(self)
        self._unpack()
        return True

    # The bus has no polling, which would make results depend on the schedule. And C++ waits for a
    # future where no other rank would get its turn. So to ask about a call is to wait for it.

    def is_completed(self) -> bool:
        return self.wait()

    def is_success(self) -> bool:
        return self.wait()

    def synchronize(self) -> None:
        self.wait()

    def result(self) -> list[Tensor]:
        self.wait()
        return self._result or self.inputs

    def get_future(self) -> torch.futures.Future[list[Tensor]]:
        future: torch.futures.Future[list[Tensor]] = torch.futures.Future()
        future.set_result(self.result())
        return future

    def source_rank(self) -> int:
        return self.peer

    _source_rank = source_rank
