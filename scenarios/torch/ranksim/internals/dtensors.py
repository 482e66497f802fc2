"""Seeing DTensors as they are made."""

import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from torch import Tensor

from ..importing import after_import
from .patching import Function, replace

_MODULE = "torch.distributed.tensor._api"


def on_every_new(made: Callable[[Tensor, Tensor], object]) -> None:
    """With its local part. Newer versions make most operators' results in C++, and those are seen
    only when they are redistributed or made local."""

    def watch() -> None:
        kind = sys.modules[_MODULE].DTensor

        @replace("__init__", kind)
        def initialise(original: Function, tensor: Any, /, *args: Any, **kwargs: Any) -> None:
            original(tensor, *args, **kwargs)
            made(tensor, tensor._local_tensor)

        for name in ("to_local", "redistribute"):

            @replace(name, kind)
            def use(original: Function, tensor: Any, /, *args: Any, **kwargs: Any) -> Any:
                made(tensor, tensor._local_tensor)
                return original(tensor, *args, **kwargs)

    after_import(_MODULE, watch)


def spec_of(tensor: Any) -> object:
    return tensor._spec


def running_operator() -> str:
    """Or else the method of DTensor that is running."""
    frame: FrameType | None = sys._getframe(1)
    method = "DTensor"
    while frame:
        if frame.f_globals.get("__name__", "").startswith("torch.distributed.tensor"):
            if "op_call" in frame.f_code.co_varnames:
                return str(frame.f_locals.get("op_call"))
            method = frame.f_code.co_name
        frame = frame.f_back
    return method
