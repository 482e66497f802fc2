"""Undoing what a run has done to files. Before a rank first changes a path, what is there is kept.

It sees what goes through Python, torch.save and safetensors, and not what another program writes.
"""

import contextlib
import fcntl
import hashlib
import os
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

from .writers import before_compiled_use

VARIABLE = "RANKSIM_JOURNAL"

# Audit events, with the positions of each changed path and of the descriptor of its folder.
_CHANGES: dict[str, list[tuple[int, int | None]]] = {
    "os.mkdir": [(0, 2)],
    "os.remove": [(0, 1)],
    "os.rmdir": [(0, 1)],
    "os.rename": [(0, 2), (1, 3)],
    "os.link": [(1, 3)],
    "os.symlink": [(1, 2)],
    "os.truncate": [(0, None)],
}
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_CACHES = {"__pycache__", ".cache"}

_busy = threading.local()


def folder_in(launch_folder: Path) -> Path:
    return launch_folder / "journal"


def _can_change(path: Path, event: str, is_moved: bool) -> bool:
    """Calls that cannot are common: tempfile opens its folder, and removedirs tries each parent."""
    if event in ("os.mkdir", "os.link", "os.symlink"):
        return not os.path.lexists(path)
    if is_moved or path.is_symlink() or not path.is_dir():
        return True
    return event in ("os.rmdir", "os.rename") and not any(path.iterdir())


def _is_passing(path: Path) -> bool:
    """A project may itself lie in a cache, or in /dev/shm."""
    with contextlib.suppress(OSError, ValueError):
        if (project := Path.cwd()) != Path(path.root):
            path = path.relative_to(project)
    is_systems = path.is_relative_to("/dev") or path.is_relative_to("/proc")
    return is_systems or not _CACHES.isdisjoint(path.parts)


def _keep(journal: Path, path: Path) -> None:
    if _is_passing(path) or path.is_relative_to(journal.parent) or journal.is_relative_to(path):
        return
    entry = journal / hashlib.sha256(os.fsencode(path)).hexdigest()
    journal.mkdir(exist_ok=True)
    with open(journal / "order", "ab") as order:
        fcntl.flock(order, fcntl.LOCK_EX)  # the other ranks wait until the copy is whole
        if entry.exists():
            return
        entry.mkdir()
        if path.is_dir() and not path.is_symlink():
            shutil.copytree(path, entry / "was", symlinks=True)
        elif path.is_file() or path.is_symlink():
            shutil.copy2(path, entry / "was", follow_symlinks=False)
        elif path.exists():
            return  # a pipe or a socket
        order.write(os.fsencode(path) + b"\0")


def _before_change(
    journal: Path, name: Any, folder: Any = -1, event: str = "open", is_moved: bool = False
) -> None:
    if not isinstance(name, str | bytes | os.PathLike) or getattr(_busy, "now", False):
        return
    _busy.now = True
    try:
        base = (
            os.readlink(f"/proc/self/fd/{folder}")
            if isinstance(folder, int) and folder >= 0
            else ""
        )
        path = Path(base, os.fsdecode(name))
        is_through_link = event in ("open", "os.truncate")
        path = path.resolve() if is_through_link else path.parent.resolve() / path.name
        if _can_change(path, event, is_moved):
            _keep(journal, path)
    finally:
        _busy.now = False


def start() -> None:
    journal = Path(os.environ[VARIABLE])

    def audit(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "open" and arguments[2] & _WRITING:
            _before_change(journal, arguments[0])
        for name, folder in _CHANGES.get(event, ()):
            descriptor = -1 if folder is None else arguments[folder]
            is_moved = event == "os.rename" and name == 0
            _before_change(journal, arguments[name], descriptor, event, is_moved)

    sys.addaudithook(audit)
    before_compiled_use(lambda name, writes: _before_change(journal, name) if writes else None)


def undo(journal: Path) -> None:
    """From the last change to the first."""
    if not (journal / "order").exists():
        return
    for name in reversed((journal / "order").read_bytes().split(b"\0")[:-1]):
        path, was = Path(os.fsdecode(name)), journal / hashlib.sha256(name).hexdigest() / "was"
        with contextlib.suppress(OSError):  # it could not be changed either
            if path.is_file() and not path.is_symlink() and was.is_file() and not was.is_symlink():
                shutil.copy2(was, path)  # in place, for its other links
                continue
            if path.is_dir() and not path.is_symlink():
                shutil.rmtree(path)
            path.unlink(missing_ok=True)
            if os.path.lexists(was):
                path.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(was, path)
    shutil.rmtree(journal)
