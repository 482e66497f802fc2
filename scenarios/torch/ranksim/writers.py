"""The libraries that open files in compiled code, where no audit hook sees it."""

import sys
from collections.abc import Callable
from typing import Any

from .importing import after_import
from .internals.patching import Function, replace

# The module, the function, the position and the name of its path, and whether it writes.
_FUNCTIONS = [
    ("torch", "save", 1, "f", True),
    ("safetensors.torch", "save_file", 1, "filename", True),
    ("safetensors.torch", "load_file", 0, "filename", False),
]


def before_compiled_use(note: Callable[[object, bool], object]) -> None:
    """It gets what was given as the path, and whether that will be written."""

    def watch(module: str, function: str, position: int, keyword: str, writes: bool) -> None:
        def use(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            note(args[position] if len(args) > position else kwargs.get(keyword), writes)
            return original(*args, **kwargs)

        after_import(module, lambda: replace(function, sys.modules[module])(use))

    for described in _FUNCTIONS:
        watch(*described)
