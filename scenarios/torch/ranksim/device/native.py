"""native/exports.cpp through ctypes."""

import ctypes
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_int64, c_void_p, py_object
from pathlib import Path
from typing import Any

FileOf = CFUNCTYPE(c_void_p, py_object)
Race = CFUNCTYPE(None, c_char_p)

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "install": (None, c_char_p, FileOf, Race),
    "keep_text": (c_void_p, c_char_p),
    "set_device_count": (None, c_int),
    "current_device": (c_int,),
    "set_in_backward": (None, c_bool),
    "set_default_generator": (None, c_void_p),
    "memory": (None, c_int, c_bool, c_void_p),
    "make_twin": (None, c_void_p, c_void_p),
    "swap_memory": (None, c_void_p, c_void_p),
    "new_communication_stream": (c_int64, c_int),
    "launch": (None, c_char_p, c_int, c_int64, c_void_p, c_int, c_int, c_bool),
}

functions: dict[str, Any] = {}  # empty without virtual GPUs


def load(path: Path) -> None:
    library = ctypes.CDLL(str(path))
    for name, (result, *arguments) in _SIGNATURES.items():
        function = functions[name] = getattr(library, "vgpu_" + name)
        function.restype, function.argtypes = result, arguments


def has_gpus() -> bool:
    return bool(functions)
