"""The last steps of making the virtual GPU, once PyTorch has been imported."""

import sys
from types import CodeType
from typing import Any

import torch
from torch.nn.parallel import DistributedDataParallel

from ..internals import cuda, hooks
from ..internals.patching import Function, replace
from ..rank import sources
from ..source_lines import name_file
from . import kernels, native


def _file_of(code: CodeType) -> int | None:
    path = code.co_filename
    if sources.is_machinery(path):
        return None
    return int(native.functions["keep_text"](name_file(path).encode()))


def _report_race(message: bytes) -> None:
    """It is called from inside an operator or a fault, where nothing can be raised."""
    from ..rank import exiting, failures
    from ..rank.rank import Rank

    text = message.decode(errors="replace")
    if Rank.current:
        failures.report(Rank.current, "race", text)
    else:
        print(f"FAIL: race in a process that is not a rank: {text}", file=sys.stderr)
    exiting.exit_now(1)


_CALLBACKS = (native.FileOf(_file_of), native.Race(_report_race))


def _finish_first_broadcast(original: Function, /, *args: Any, **kwargs: Any) -> None:
    """PyTorch advises making DDP on a side stream, and few wait for that. Its copy of the first
    weights is long done when training begins."""
    original(*args, **kwargs)
    if torch.cuda.is_initialized() and torch.cuda.current_stream() != torch.cuda.default_stream():  # type: ignore[no-untyped-call]
        torch.cuda.current_stream().synchronize()


def install() -> None:
    left_out = "".join(f" aten::{name} " for name in kernels.KERNELS)
    native.functions["install"](left_out.encode(), *_CALLBACKS)
    cuda.register_kernels(kernels.KERNELS)
    cuda.mend_storages_and_types()
    replace("__init__", DistributedDataParallel)(_finish_first_broadcast)
    hooks.backward_on_calling_thread(native.functions["set_in_backward"])
