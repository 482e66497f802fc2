"""libranksim-core through ctypes. bridge/bridge.h declares and explains these functions."""

import ctypes
import functools
import os
from ctypes import CFUNCTYPE, c_bool, c_char_p, c_int, c_int64, c_uint64, c_void_p
from pathlib import Path
from typing import Any

VERSION = "0.1.0"  # of the library that this package goes with

Ask = CFUNCTYPE(None, c_char_p, c_void_p)
HandOver = CFUNCTYPE(None, c_void_p, c_int64)

_SIGNATURES: dict[str, tuple[Any, ...]] = {
    "rs_version": (c_char_p,),
    "rsi_torch_main": (c_int, c_int, c_void_p, HandOver),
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


def find() -> str:
    """In a wheel's package, in the prefix of `meson install`, or in a checkout's build folder."""
    if given := os.environ.get("RANKSIM_LIBRARY"):
        return os.path.abspath(given)
    package = Path(__file__).resolve().parent
    places = [(package, "")]
    if package.parts[-3:-1] == ("ranksim", "python"):
        places += [(package.parents[3], "lib*/"), (package.parents[3], "lib/*/")]
    if package.parts[-3:-1] == ("scenarios", "torch"):
        places += [(package.parents[2], "build/scenarios/torch/")]
    for folder, pattern in places:
        for suffix in ("so", "dylib"):
            for path in folder.glob(f"{pattern}libranksim-core.{suffix}"):
                return str(path)
    note = package / "why_no_core.txt"
    why = note.read_text() if note.exists() else "`./dev build` has not been run"
    raise BadInput(
        f"this package lacks its core library, since {why}. Install a wheel, or install it again "
        "with a C compiler, pkg-config, and the development files of SQLite, Jansson, xxHash and "
        "Random123"
    )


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
