"""A rank that runs a function or a test, and not a script."""

import io
import pickle
import sys
import types
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist

from .. import settings
from ..device.native import has_gpus
from ..internals.patching import replace
from ..messages import Message
from . import pickling
from .jobs import REFERENCE, RESTARTED, Call, Job

_given_group: object = None


def install() -> None:
    # A function that was written for a launcher makes the group itself, in place of ours.
    @replace("init_process_group", dist)
    def take_over(original: Callable[..., None], *args: Any, **kwargs: Any) -> None:
        if dist.is_initialized() and dist.group.WORLD is _given_group:
            dist.destroy_process_group()
        original(*args, **kwargs)


def _make_group(local_rank: int) -> None:
    global _given_group
    if has_gpus():
        torch.cuda.set_device(local_rank)
    dist.init_process_group("cpu:gloo,cuda:nccl" if has_gpus() else "gloo")
    _given_group = dist.group.WORLD


class _ValuePickler(pickling.Pickler):
    """For a caller that has no ranks and no virtual GPU, and the originals of `__main__`."""

    sends_main = False

    def reducer_override(self, thing: Any) -> Any:
        if not isinstance(thing, torch.Tensor):
            return super().reducer_override(thing)
        if hasattr(thing, "device_mesh"):
            raise TypeError("a DTensor is only on the ranks; return its full_tensor()")
        is_plain = thing.device.type != "cuda" and thing.is_leaf
        return NotImplemented if is_plain else (torch.as_tensor, (thing.detach().cpu(),))


def run_on_rank(run_body: Callable[[list[str]], object], task: Message) -> None:
    sys.modules["__main__"] = types.ModuleType("__main__")
    sys.argv = task["argv"][:1]
    _make_group(int(task["variables"]["LOCAL_RANK"]))
    value = run_body(task["argv"])
    if task["is_subject"]:
        file = io.BytesIO()
        try:
            _ValuePickler(file).dump(value)
        except (pickle.PicklingError, TypeError, AttributeError, RuntimeError) as error:
            raise TypeError(f"its return value cannot go to the caller: {error}") from None
        settings.value_file(task["welcome"]["rank"]).write_bytes(file.getvalue())


def call_function(job: Job, argv: list[str]) -> object:
    assert isinstance(job.body, Call)
    function, arguments = pickle.loads(job.body.function_and_arguments)
    return function(*arguments[argv[-1] if argv[-1] in (REFERENCE, RESTARTED) else ""])
