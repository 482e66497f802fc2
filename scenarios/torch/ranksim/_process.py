"""What a real rank has to itself because it is a process.

Ranks run one at a time, so each can have the interpreter's globals while it runs: when another
rank takes over, they are put away and that rank's are brought out.
"""

import builtins
import contextlib
import copy
import gc
import importlib
import importlib.machinery
import io
import logging
import os
import random
import sys
import tempfile
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch.distributed import distributed_c10d as c10d
from torch.distributed.tensor import DTensor

from ._sources import is_users

# Installed packages that keep a rank's state in globals: registries, loggers, the message hub.
_STATEFUL_PACKAGES = {"mmengine"}


class Slot(NamedTuple):
    get: Callable[[], Any]
    set: Callable[[Any], object]


def _attributes(owner: object, names: str) -> list[Slot]:
    def slot(name: str) -> Slot:
        return Slot(lambda: getattr(owner, name), lambda value: setattr(owner, name, value))

    return [slot(name) for name in names.split()]


def _get_environment() -> dict[bytes, bytes]:
    return dict(vars(os.environb)["_data"])  # much faster than through the mapping


def _set_environment(wanted: dict[bytes, bytes]) -> None:
    for name, _ in _get_environment().items() ^ wanted.items():
        if name in wanted:
            os.environb[name] = wanted[name]
        else:
            os.environb.pop(name)


def _rank_in_logs() -> int:
    return c10d.get_rank() if c10d.is_initialized() else -1


def _slots() -> list[Slot]:
    module = importlib.import_module
    slots = [
        Slot(_get_environment, _set_environment),
        Slot(os.getcwd, os.chdir),
        Slot(random.getstate, random.setstate),
        Slot(torch.get_rng_state, torch.set_rng_state),
        Slot(torch.get_default_dtype, torch.set_default_dtype),
        Slot(_rank_in_logs, module("torch._C._distributed_c10d")._set_global_rank),
        *_attributes(sys, "argv stdout stderr excepthook"),
        *_attributes(builtins, "print"),
        # A rank may wait for the others in the middle of importing a module that they need too.
        *_attributes(module("importlib._bootstrap"), "_module_locks"),
        *_attributes(logging.root, "handlers level _cache"),
        *_attributes(logging.root.manager, "loggerDict"),
        *_attributes(c10d._world, "_default_pg _pg_coalesce_state"),
        *_attributes(c10d, "_pg_map _pg_names _pg_group_ranks _pg_backend_config _group_count"),
        *_attributes(c10d, "_tags_to_pg _pg_to_tag _backend _default_pg_init_method"),
        *_attributes(DTensor._op_dispatcher, "_custom_op_handlers"),  # of loss_parallel
        *_attributes(torch.nn.modules.module, "_global_forward_pre_hooks _global_forward_hooks"),
        *_attributes(
            module("torch.optim.optimizer"),
            "_global_optimizer_pre_hooks _global_optimizer_post_hooks",
        ),
    ]
    if numpy := sys.modules.get("numpy"):
        slots.append(Slot(numpy.random.get_state, numpy.random.set_state))
    return slots


def seed_generators(seed: int) -> None:
    random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)


class Process:
    """One rank's globals while it is not running."""

    def __init__(self, values: list[Any], modules: dict[str, Any], outputs: tuple[int, int]):
        self.values = values
        self.modules = modules
        self.outputs = outputs  # descriptors that stand in for 1 and 2


class Interpreter:
    """Holds the globals of one process at a time."""

    def __init__(self, private_packages: set[str], stdout_is_taken: bool):
        self._slots = _slots()
        self._private_packages = private_packages | _STATEFUL_PACKAGES
        self._shared_modules = set(sys.modules) - {"__main__"}
        self._launcher = Process([], {}, (os.dup(1), os.dup(2)))
        self._resident = self._launcher
        self._processes: list[Process] = []
        self._put_away()
        self._bring_out(self._launcher)

        out, error = self._launcher.outputs
        self._shown = (error if stdout_is_taken else out, error)
        with tempfile.TemporaryFile() as errors:
            self._hidden = (os.open(os.devnull, os.O_WRONLY), os.dup(errors.fileno()))

    def new_process(self, prints: bool) -> Process:
        values = [copy.copy(v) if isinstance(v, list | dict) else v for v in self._launcher.values]
        self._processes.append(Process(values, {}, self._shown if prints else self._hidden))
        return self._processes[-1]

    def close(self) -> None:
        """Goes back to the launcher's globals, and saves the files that scripts have left open.

        Python would do that only for the modules that it knows of. The garbage collector may close
        a file before its buffer, and so the ranks' modules are kept until now.
        """
        self.switch_to(self._launcher)
        kinds = (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)
        _flush(*(thing for thing in gc.get_objects() if type(thing) in kinds))

    def switch_to(self, process: Process) -> None:
        if process is self._resident:
            return
        self._put_away()
        if process.outputs is not self._resident.outputs:
            for descriptor, target in enumerate(process.outputs, start=1):
                os.dup2(target, descriptor)
        os.ftruncate(self._hidden[1], 0)
        os.lseek(self._hidden[1], 0, os.SEEK_SET)
        self._bring_out(process)

    def last_hidden_error(self) -> str:
        """The last line that the running rank wrote to standard error, if nobody saw it."""
        _flush()
        size = os.fstat(self._hidden[1]).st_size
        text = os.pread(self._hidden[1], 400, max(size - 400, 0)).decode(errors="replace")
        return text.strip().rpartition("\n")[2]

    def _put_away(self) -> None:
        _flush()
        process = self._resident
        process.values = [slot.get() for slot in self._slots]
        names = set(process.modules)
        if len(sys.modules) != len(self._shared_modules) + len(names):
            self._shared_modules.intersection_update(sys.modules)
            for name in sys.modules.keys() - self._shared_modules - names:
                (names if self._is_private(name) else self._shared_modules).add(name)
        process.modules = {name: sys.modules.pop(name) for name in names if name in sys.modules}

    def _bring_out(self, process: Process) -> None:
        for slot, value in zip(self._slots, process.values, strict=True):
            slot.set(value)
        sys.modules.update(process.modules)
        self._resident = process

    def _is_private(self, name: str) -> bool:
        package = name.partition(".")[0]
        if _location(name).endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES)):
            return False  # compiled code cannot be loaded twice
        if package == "__main__" or package in self._private_packages:
            return True
        location = _location(package)
        return package not in self._shared_modules and bool(location) and is_users(location)


def _location(name: str) -> str:
    """A module's file or folder. It avoids getattr, which makes lazy modules import."""
    fields = getattr(sys.modules.get(name), "__dict__", {})
    return str(fields.get("__file__") or next(iter(fields.get("__path__") or ()), ""))


def _flush(*files: Any) -> None:
    """These files and the standard ones."""
    for stream in (*files, sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with contextlib.suppress(OSError, ValueError, AttributeError):  # closed, or not a file
            stream.flush()
