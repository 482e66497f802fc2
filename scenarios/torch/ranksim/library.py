"""libranksim-core through ctypes. bridge/bridge.h declares and explains these functions."""

import ctypes
import functools
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_int64, c_uint64, c_void_p
from typing import Any

VERSION = "0.1.0"  # of the library that this package goes with

Ask = CFUNCTYPE(None, c_char_p, c_void_p)

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "rs_version": (c_char_p,),
    "rsi_torch_open": (c_void_p, c_void_p, c_void_p),
    "rsi_torch_close": (c_int, c_void_p, c_int),
    "rsi_torch_interrupted": (c_bool,),
    "rsi_torch_answer": (None, c_void_p, c_char_p),
    "rsi_torch_run": (c_int, c_void_p, c_char_p, Ask),
    "rsi_torch_checksum": (c_uint64, c_void_p, c_int64),
    "rsi_torch_print": (c_uint64, c_void_p, c_int64, c_uint64),
    "rsi_torch_print_rows": (None, c_void_p, c_int64, c_int64, c_void_p),
}

MOST_RANKS = 16384
EXIT_PASSED, EXIT_FINDING, EXIT_USAGE, EXIT_SYSTEM, EXIT_INTERRUPTED = 0, 1, 2, 3, 130


class BadInput(Exception):
    """Its text is all that the user is told."""


@functools.cache
def load(path: str) -> ctypes.CDLL:
    try:
        library = ctypes.CDLL(path)
        for name, (result, *arguments) in _SIGNATURES.items():
            function = getattr(library, name)
            function.restype, function.argtypes = result, arguments
    except (OSError, AttributeError) as error:
        raise BadInput(f"cannot load {error}") from None
    if (version := library.rs_version().decode()) != VERSION:
        raise BadInput(f"{path} is version {version}, and this package needs {VERSION}")
    return library
