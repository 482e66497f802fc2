"""Showing a call to PyTorch's profiler."""

import threading
from collections.abc import Sequence

import torch


def is_profiling() -> bool:
    return bool(torch.autograd._profiler_enabled())


def add_async_event(name: str, inputs: Sequence[torch.Tensor]) -> None:
    """The profiler calls an event asynchronous if another thread ends it, as a backend's do."""
    record = torch.autograd._record_function_with_args_enter(name, *inputs)
    end: torch.futures.Future[None] = torch.futures.Future()
    with torch._C.DisableTorchFunctionSubclass():
        torch.ops.profiler._call_end_callbacks_on_jit_fut._RecordFunction(record, end)
    ending = threading.Thread(target=end.set_result, args=[None])
    ending.start()
    ending.join()
