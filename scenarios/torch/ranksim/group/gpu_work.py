"""A call on GPU tensors. The bus uses their memory directly, so the stream checker is told."""

from __future__ import annotations

import contextlib
from datetime import timedelta
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from ..internals import cuda
from ..internals.tensors import arrived
from .work import Work

if TYPE_CHECKING:
    from .group import Group


class GpuWork(Work):
    """As it stands, gloo's: it follows what the current stream has been given so far."""

    def __init__(self, group: Group, kind: str, is_async: bool, device: int):
        super().__init__(group, kind, is_async)
        self.device = device
        self.event: torch.Event | None = None
        self._on_gpu: dict[bool, list[Tensor]] = {False: [], True: []}  # by whether it is written
        self._addresses: list[int] = []

    def _plain(self, tensor: Tensor, writes: bool) -> Tensor:
        tensor = arrived(tensor)
        if not tensor.is_cuda or tensor.device.index != self.device:
            raise ValueError(
                f"{self.kind}: Tensors must be on one GPU, and one is on {tensor.device}"
            )
        plain = super()._plain(tensor, writes)
        self._on_gpu[writes].append(tensor.data)
        return plain

    def _stream(self) -> torch.Stream:
        return torch.cuda.current_stream(self.device)

    def post(self, kind: str, **fields: Any) -> Work:
        return super().post(kind, stream=self._stream().stream_id, **fields)

    def _launch_on(self, stream: torch.Stream, keeps_them: bool) -> None:
        cuda.launch(self.kind, stream, self._on_gpu[False], self._on_gpu[True], keeps_them)
        self.event = stream.record_event()

    def _run_on_stream(self) -> None:
        self._launch_on(self._stream(), keeps_them=True)

    def _present_addresses(self) -> list[int]:
        return [tensor.data_ptr() for tensors in self._on_gpu.values() for tensor in tensors]

    def launch(self) -> Work:
        self._run_on_stream()
        self._addresses = self._present_addresses()
        return super().launch()

    def _deliver(self) -> None:
        if self._addresses != self._present_addresses():
            self.fail_as_race("was freed or resized")
        self._on_gpu = {False: [], True: []}
        super()._deliver()

    def wait(self, timeout: timedelta | None = None) -> bool:
        super().wait(timeout)
        if self.event:
            torch.cuda.current_stream(self.device).wait_event(self.event)
        return True

    def is_completed(self) -> bool:
        return super().is_completed() and (not self.event or self.event.query())

    def _future_stream(self) -> torch.Stream | None:
        return None

    def _new_future(self) -> torch.futures.Future[Any]:
        return torch.futures.Future(devices=[self.device])

    def _fulfil(self, future: torch.futures.Future[Any]) -> None:
        """A future notes the stream that sets it, and orders its waiter's after that."""
        stream: Any = self._future_stream()
        with torch.cuda.stream(stream) if stream else contextlib.nullcontext():
            super()._fulfil(future)
