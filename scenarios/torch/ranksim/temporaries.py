"""Temporary folders that a module makes when it is imported, as PyTorch 2.8 does. In a cluster each
rank has its own. Forks share their parent's, so only that may remove it."""

import atexit
import contextlib
import tempfile
import weakref
from typing import Any


def _folders() -> list[tuple[Any, "tempfile.TemporaryDirectory[Any]"]]:
    finalizers = list(weakref.finalize._registry)  # type: ignore[attr-defined]
    owners = ((each, (each.peek() or [None])[0]) for each in finalizers)
    return [pair for pair in owners if isinstance(pair[1], tempfile.TemporaryDirectory)]


def disown() -> None:
    for finalizer, folder in _folders():
        finalizer.detach()
        atexit.unregister(folder.cleanup)


def remove() -> None:
    """For a process that runs no exit handlers."""
    for _, folder in _folders():
        with contextlib.suppress(OSError):
            folder.cleanup()
