"""libranksim-core through ctypes: the bus of ranksim/bus.h, and the run of bridge.c."""

import ctypes
from ctypes import CFUNCTYPE, POINTER, c_bool, c_char_p, c_int, c_int64, c_void_p
from enum import IntEnum
from typing import Any

import torch

LIBRARY_VERSION = "0.1.0"  # the one that these declarations describe
MAX_DIMS = 8


class Status(IntEnum):
    INVALID = 1
    SYSTEM = 2
    RACE = 5
    CHECK = 7
    INTERRUPTED = 8


class Kind(IntEnum):
    OTHER = 0
    PARAMETER = 2
    GRADIENT = 3
    UPDATE = 4


class Origin(IntEnum):
    RECORDED = 0
    AUTOMATIC_PARAMETER = 1
    AT_UPDATE = 3


DTYPES = {
    torch.float64: 0,
    torch.float32: 1,
    torch.bfloat16: 2,
    torch.float16: 3,
    torch.float8_e4m3fn: 4,
    torch.float8_e5m2: 5,
    torch.int64: 6,
    torch.int32: 7,
    torch.int16: 8,
    torch.int8: 9,
    torch.uint8: 10,
    torch.bool: 10,
}
OPS = {"SUM": 0, "AVG": 1, "PRODUCT": 2, "MIN": 3, "MAX": 4, "BAND": 5, "BOR": 6, "BXOR": 7}

Dims = c_int64 * MAX_DIMS


class Region(ctypes.Structure):
    _fields_ = [
        ("ndim", c_int),
        ("whole", Dims),
        ("offset", Dims),
        ("extent", Dims),
        ("first", c_int64),
        ("count", c_int64),
        ("term", c_int),
        ("terms", c_int),
        ("op", c_int),
    ]


RunRank = CFUNCTYPE(None, c_void_p, c_void_p, c_int, c_int, c_bool, c_bool, c_bool, POINTER(c_bool))
AllEnded = CFUNCTYPE(None)
RecordData = CFUNCTYPE(c_void_p, c_void_p)
ReleaseRecord = CFUNCTYPE(None, c_void_p)


class Hooks(ctypes.Structure):
    _fields_ = [
        ("run_rank", RunRank),
        ("all_ended", AllEnded),
        ("record_data", RecordData),
        ("release_record", ReleaseRecord),
    ]


# The result and then the arguments: pointer, int, long, string, bool or void.
_LETTERS: dict[str, Any] = {
    "p": c_void_p,
    "i": c_int,
    "l": c_int64,
    "s": c_char_p,
    "b": c_bool,
    "v": None,
}
_SIGNATURES = {
    "rs_bus_barrier": "i pp",
    "rs_bus_broadcast": "i ppliip",
    "rs_bus_reduce": "i pppliiip",
    "rs_bus_all_reduce": "i pppliip",
    "rs_bus_all_gather": "i ppplip",
    "rs_bus_all_gather_v": "i pppplip",
    "rs_bus_gather": "i pppliip",
    "rs_bus_scatter": "i pppliip",
    "rs_bus_reduce_scatter": "i pppliip",
    "rs_bus_reduce_scatter_v": "i ppppiip",
    "rs_bus_all_to_all_v": "i pppppip",
    "rs_bus_send": "i ppliiip",
    "rs_bus_recv": "i ppliiip",
    "rs_batch_begin": "i p",
    "rs_batch_end": "i p",
    "rs_call_site": "v ps",
    "rs_wait": "i p",
    "rs_world_group": "p p",
    "rs_group_new": "p pspi",
    "rs_rank_index": "i p",
    "rs_rank_status": "i p",
    "rs_rank_fail": "i pis",
    "rs_version": "s ",
    "rsi_torch_main": "i pp",
    "rsi_torch_interrupted": "b ",
    "rsi_torch_next_step": "v p",
    "rsi_torch_wants_tensors": "b p",
    "rsi_torch_record": "v psiiipplp",
    "rsi_torch_rounds_to": "v pi",
    "rsi_torch_nudge": "v pspl",
    "rsi_torch_follow": "l psppp",
}


def load(path: str) -> ctypes.CDLL:
    library = ctypes.CDLL(path)
    for name, signature in _SIGNATURES.items():
        function = getattr(library, name)
        function.restype = _LETTERS[signature[0]]
        function.argtypes = [_LETTERS[letter] for letter in signature[2:]]
    if (version := library.rs_version().decode()) != LIBRARY_VERSION:
        raise OSError(f"{path}: it is version {version}, and this package needs {LIBRARY_VERSION}")
    return library


def encode(text: str) -> bytes:
    return text.replace("\0", "\\0").encode(errors="backslashreplace")
