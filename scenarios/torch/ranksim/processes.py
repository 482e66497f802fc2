"""What is particular to Linux about processes: their tree, and ending with a parent."""

import contextlib
import ctypes
import os
from pathlib import Path
from typing import NamedTuple

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER, _MFD_CLOEXEC = 1, 36, 1


class Process(NamedTuple):
    pid: int
    parent: int
    cpu_seconds: float

    @property
    def command(self) -> bytes:
        with contextlib.suppress(OSError):
            return Path(f"/proc/{self.pid}/cmdline").read_bytes()
        return b""


def signal_when_parent_ends(number: int) -> None:
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, number)


def adopt_orphans() -> None:
    ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1)


def shared_memory_file() -> int:
    """It has no name, so it goes with its last user. Conda's Python lacks os.memfd_create."""
    descriptor = int(ctypes.CDLL(None, use_errno=True).memfd_create(b"ranksim", _MFD_CLOEXEC))
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return descriptor


def descendants(ancestor: int) -> list[Process]:
    """Those that are alive."""
    children: dict[int, list[Process]] = {}
    tick = os.sysconf("SC_CLK_TCK")
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, ValueError):  # it has just ended
            state, parent, *rest = (
                Path(f"/proc/{name}/stat").read_bytes().rpartition(b")")[2].split()
            )
            if state != b"Z":
                process = Process(int(name), int(parent), (int(rest[9]) + int(rest[10])) / tick)
                children.setdefault(process.parent, []).append(process)
    found = children.pop(ancestor, [])
    for process in found:
        found += children.pop(process.pid, [])
    return found
