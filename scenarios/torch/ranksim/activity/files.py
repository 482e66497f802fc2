"""Noting a process's uses of files. Python's audit hooks see most; compiled writers are wrapped."""

import collections
import contextlib
import fcntl
import functools
import os
import pathlib
import stat
import sys
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..internals.patching import Function, replace
from ..rank.sources import OWN_FOLDER, call_site, callers, is_machinery
from ..settings import launch_folder
from ..writers import before_compiled_use
from .events import APPEND, FOUND, LOCK, MAKE, MISSED, READ, REMOVE, UNLOCK, WRITE, FileUse

_CODE = (".py", ".pyc", ".so")
_CACHES = ("/__pycache__/", "/.cache/", "/.triton/", "/torchinductor_")
_CACHE_VARIABLES = ("XDG_CACHE_HOME", "HF_HOME", "TORCH_HOME", "TRITON_CACHE_DIR")
_TOLERANCES = ("exist_ok", "missing_ok", "ignore_errors")
_LINES_KEPT = 3

_opened: collections.deque[str] = collections.deque(maxlen=8)
_listeners: list[Callable[[FileUse], object]] = []


@functools.cache
def _not_the_scripts() -> tuple[str, ...]:
    caches = filter(None, map(os.environ.get, _CACHE_VARIABLES))
    folders = ["/dev", "/proc", "/sys", str(launch_folder()), *caches]
    return tuple(os.path.join(folder, "") for folder in folders)


def _is_ignored(path: str) -> bool:
    """A project may itself lie in a cache."""
    own = path.removeprefix(os.getcwd()) + "/"
    is_shared_memory = path.startswith("/dev/shm/")
    is_systems = path.startswith(_not_the_scripts()) and not is_shared_memory
    return is_systems or any(cache in own for cache in _CACHES)


def _is_tolerant(inner: list[FrameType]) -> bool:
    """makedirs calls itself for the parents, and lets those exist."""
    if sum(frame.f_code.co_name == "makedirs" for frame in inner) > 1:
        return True
    return any(frame.f_locals.get(name) is True for frame in inner for name in _TOLERANCES)


def _use(use: str, name: object) -> None:
    if not isinstance(name, str | bytes | os.PathLike):
        return
    path = os.fsdecode(name)
    if use == READ and (path.endswith(_CODE) or "-packages/" in path):
        return
    with contextlib.suppress(OSError, ValueError):  # the call will fail by itself
        if _is_ignored(path := os.path.abspath(path)):
            return
        stack = [f for f in callers() if not f.f_code.co_filename.startswith(OWN_FOLDER)]
        outer = [frame for frame in stack if not is_machinery(frame.f_code.co_filename)]
        inner = stack[: stack.index(outer[0])] if outer else stack
        if use in (FOUND, MISSED) and inner:
            return
        lines = [(frame.f_code.co_filename, frame.f_lineno) for frame in outer[:_LINES_KEPT]]
        is_tolerant = use in (MAKE, REMOVE) and _is_tolerant(inner)
        path = os.path.realpath(path)
        for note in _listeners:
            if use == MAKE and not os.path.exists(path):
                note(FileUse(time.monotonic_ns(), 0, MISSED, path, "", [], True))
            note(FileUse(time.monotonic_ns(), 0, use, path, call_site(), lines, is_tolerant))


def _open(name: object, _: object, flags: int) -> None:
    """To change a file in place is how ranks fill their own parts of it."""
    if flags & os.O_EXCL:
        use = LOCK
    elif flags & os.O_TRUNC:
        use = WRITE
    else:
        use = APPEND if flags & (os.O_WRONLY | os.O_RDWR) else READ
    if isinstance(name, str | os.PathLike):
        if use != READ and os.path.isdir(name):
            return  # as tempfile does, to make a file of its own there
        _opened.append(os.fsdecode(name))
    _use(use, name)


def _lock(file: int, operation: int, *_: object) -> None:
    for name in reversed(_opened.copy()):
        with contextlib.suppress(OSError):
            if os.path.samestat(os.fstat(file), found := os.stat(name)):
                if stat.S_ISREG(found.st_mode):
                    _use(UNLOCK if operation & fcntl.LOCK_UN else LOCK, name)
                return


def _unless_relative(use: str) -> Function:
    """What goes by a folder's descriptor is part of a removal that is noted whole."""
    return lambda name, *rest: None if (rest[-1] or -1) >= 0 else _use(use, name)


def _remove_folder(name: Any, folder: int | None) -> None:
    """removedirs tries each parent, and stops at one that is not empty."""
    if not any(frame.f_code.co_name == "removedirs" for frame in callers()):
        _unless_relative(REMOVE)(name, folder)


def _rename(source: object, target: object, *_: object) -> None:
    _use(REMOVE, source)
    _use(APPEND, target)  # whoever looks finds the old or the new, and either is whole


_AUDITED: dict[str, Function] = {
    "open": _open,
    "os.mkdir": _unless_relative(MAKE),
    "os.remove": _unless_relative(REMOVE),
    "os.rmdir": _remove_folder,
    "shutil.rmtree": _unless_relative(REMOVE),
    "os.rename": _rename,
    "fcntl.flock": _lock,
    "fcntl.lockf": _lock,
}


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _AUDITED:
        _AUDITED[event](*arguments)


def _look(original: Function, /, *args: Any, **kwargs: Any) -> Any:
    is_found = original(*args, **kwargs)
    caller = sys._getframe(2).f_code.co_filename
    if args and not is_machinery(caller):
        _use(FOUND if is_found else MISSED, args[0])
    return is_found


def install(note: Callable[[FileUse], object]) -> None:
    _listeners.append(note)
    os.register_at_fork(after_in_child=_not_the_scripts.cache_clear)  # it may be another launch's
    sys.addaudithook(_audit)
    before_compiled_use(lambda name, writes: _use(WRITE if writes else READ, name))
    for name in ("exists", "isfile", "isdir"):
        replace(name, os.path)(_look)
    for name in ("exists", "is_file", "is_dir"):
        replace(name, pathlib.Path)(_look)
