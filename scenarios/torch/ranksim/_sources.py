"""Telling the user's code from libraries, and naming places in it."""

import functools
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType

import torch
from torch.distributed.algorithms.join import Join

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
OWN_FOLDER = os.path.dirname(__file__) + os.sep
_STANDARD_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib"))
_C10D_FILES = ("distributed_c10d.py", "c10d_logger.py")
_FRAMES_IN_A_SITE = 3


@functools.cache
def is_users(path: str) -> bool:
    installed = not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))
    return not installed and not path.startswith(
        ("<", TORCH_FOLDER, OWN_FOLDER, *_STANDARD_FOLDERS)
    )


def is_users_frame(frame: FrameType) -> bool:
    return is_users(frame.f_code.co_filename) or frame.f_globals.get("__name__") == "__main__"


def place(path: str, line: int) -> str:
    """Without the folder, since the bus keeps only 95 bytes of a call site."""
    return f"{os.path.basename(path)}:{line}"


def callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def call_site() -> str:
    """Such as "train.py:40 > util.py:7": one line would not tell a helper's callers apart."""
    frames = [frame for frame in callers() if is_users_frame(frame)][:_FRAMES_IN_A_SITE]
    return " > ".join(place(f.f_code.co_filename, f.f_lineno) for f in reversed(frames))


def called_by_torch() -> bool:
    """Whether the running call of torch.distributed comes from PyTorch itself, as DDP's do."""
    for frame in callers():
        path = frame.f_code.co_filename
        if not path.startswith(OWN_FOLDER) and not path.endswith(_C10D_FILES):
            return path.startswith(TORCH_FOLDER)
    return False


def is_standing_in() -> bool:
    """Under Join, a rank that has run out of data makes the others' calls from elsewhere."""
    return any(frame.f_code is Join.__exit__.__code__ for frame in callers())
