"""Telling the user's code from libraries, and naming places in it."""

import functools
import itertools
import os
import sys
import sysconfig
from collections.abc import Iterator
from types import FrameType

import torch

from ..internals.frames import called_module, is_c10d_entry, is_standing_in
from ..source_lines import name_file

TORCH_FOLDER = os.path.dirname(torch.__file__) + os.sep
OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
_STANDARD_FOLDERS = tuple(sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib"))
_FRAMES_IN_A_SITE = 3

_outermost: FrameType | None = None


def begin_stack_here() -> None:
    """A fork's stack goes on into its parent's code, which is none of the script's."""
    global _outermost
    _outermost = sys._getframe(1)


def _is_installed(path: str) -> bool:
    return not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


@functools.cache
def _is_users(path: str) -> bool:
    others = ("<", TORCH_FOLDER, OWN_FOLDER, *_STANDARD_FOLDERS)
    return not (_is_installed(path) or path.startswith(others))


def is_machinery(path: str) -> bool:
    """Whether it is Python's, PyTorch's or ours, and so neither the user's nor a framework's."""
    is_standard = path.startswith(("<frozen", *_STANDARD_FOLDERS)) and not _is_installed(path)
    is_decorator = os.path.basename(path) == "typing_extensions.py"  # of PyTorch's older names
    return is_standard or is_decorator or path.startswith((TORCH_FOLDER, OWN_FOLDER))


def is_users_frame(frame: FrameType) -> bool:
    return _is_users(frame.f_code.co_filename) or frame.f_globals.get("__name__") == "__main__"


@functools.lru_cache(maxsize=4096)
def place(path: str, line: int) -> str:
    return f"{name_file(path)}:{line}"


def callers() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not _outermost:
        yield frame
        frame = frame.f_back


def call_site(comparable: bool = False) -> str:
    """Such as "train.py:40 > util.py:7": one line would not tell a helper's callers apart.

    With `comparable`, it is empty where the other ranks are meant to be somewhere else.
    """
    places: list[str] = []
    frame: FrameType | None = sys._getframe(1)
    while frame and frame is not _outermost and len(places) < _FRAMES_IN_A_SITE:
        if is_users_frame(frame):
            places.append(place(frame.f_code.co_filename, frame.f_lineno))
        elif comparable and is_standing_in(frame.f_code):
            return ""
        frame = frame.f_back
    return " > ".join(reversed(places))


def called_by_torch() -> bool:
    """Whether the running call of torch.distributed comes from PyTorch itself, as DDP's do."""
    for frame in callers():
        path = frame.f_code.co_filename
        if not path.startswith(OWN_FOLDER) and not is_c10d_entry(path):
            return path.startswith(TORCH_FOLDER)
    return False


def is_called_by_user() -> bool:
    frames = (frame for frame in callers() if not frame.f_code.co_filename.startswith(OWN_FOLDER))
    return any(map(is_users_frame, itertools.islice(frames, 1)))


def is_in_model() -> bool:
    """Whether the forward pass of a module with parameters is running."""
    modules = (called_module(frame) for frame in callers())
    return any(module is not None and any(True for _ in module.parameters()) for module in modules)
