"""What must be done in a process before it imports PyTorch. Every Python process of a command runs
this, so it imports little."""

import importlib
import os
import sys
from collections.abc import Callable

from .. import settings
from ..importing import after_import

Refuse = Callable[[Exception], object]


def prepare_imports(refuse: Refuse) -> None:
    """`refuse` gets a BadInput that comes up inside PyTorch's import, and does not return."""
    asked = settings.current()
    if asked.stubs:
        importlib.import_module("ranksim.device.stubs").install(tuple(asked.stubs))
    if asked.has_gpus:
        importlib.import_module("ranksim.device.loading").load_with_torch(refuse)


def leave_refusal(reason: object) -> None:
    settings.refusal_file().write_text(str(reason), errors="backslashreplace")


def _refuse_and_exit(error: Exception) -> None:
    leave_refusal(error)
    sys.stdout.flush()
    os._exit(2)


def prepare_to_join() -> None:
    if settings.is_in_launch():
        prepare_imports(_refuse_and_exit)
        after_import(
            "torch",
            lambda: importlib.import_module("ranksim.rank.joining").prepare(_refuse_and_exit),
        )
