"""Hashes of tensors, taken straight from their memory, so that no mode or stream sees it."""

import ctypes
import functools
import random
import sys
import zlib

import torch
from torch import Tensor
from torch.nn import Parameter

from .. import library, settings
from ..device.native import has_gpus
from ..internals import cuda
from ..internals.modes import unseen
from ..internals.tensors import has_memory, local_part, unwatched_list
from .events import UNSEEN

# The bits that a NaN or an infinity has set, in eight bytes of such elements.
_EXPONENTS = {
    torch.float64: 0x7FF0000000000000,
    torch.float32: 0x7F8000007F800000,
    torch.bfloat16: 0x7F807F807F807F80,
    torch.float16: 0x7C007C007C007C00,
}


@functools.cache
def _core() -> ctypes.CDLL:
    return library.load(settings.current().library)


def readable(tensor: Tensor | None) -> Tensor | None:
    """The rank's own elements, in order; or None where there are none to read."""
    if tensor is None:
        return None
    if type(tensor) is not Parameter and not has_memory(tensor := local_part(tensor)):
        return None
    if tensor.layout is not torch.strided or tensor.is_nested or not tensor.data_ptr():
        return None
    if tensor.is_meta or not tensor.untyped_storage().nbytes():
        return None  # FSDP frees a storage under its views
    if tensor.is_contiguous():
        return tensor
    with unseen():
        return (cuda.host_twin(tensor) if tensor.is_cuda else tensor.data).contiguous()


def print_of(tensor: Tensor | None) -> int:
    if (values := readable(tensor)) is None:
        return UNSEEN
    exponents = _EXPONENTS.get(values.dtype, 0)
    return _core().rsi_torch_print(values.data_ptr(), values.nbytes, exponents)  # type: ignore[no-any-return]


def row_prints(tensors: list[Tensor], count: int) -> bytes:
    """Of the first rows of readable tensors: one for a row of them all."""
    prints = ctypes.create_string_buffer(8 * count)
    for tensor in tensors:
        _core().rsi_torch_print_rows(tensor.data_ptr(), count, tensor.nbytes // len(tensor), prints)
    return prints.raw


def is_constant(tensor: Tensor | None) -> bool:
    if (values := readable(tensor)) is None:
        return True
    start, size = values.data_ptr(), values.itemsize
    checksum = _core().rsi_torch_checksum
    return bool(
        checksum(start, values.nbytes - size) == checksum(start + size, values.nbytes - size)
    )


def numbers_in(tensor: Tensor | None) -> list[float]:
    if (values := readable(tensor)) is None or values.is_complex():
        return []
    with unseen():
        host = cuda.host_twin(values) if values.is_cuda else values.data
        return unwatched_list(host.flatten())


def random_states() -> dict[str, int]:
    with unseen():
        states = {"PyTorch's": torch.get_rng_state()}
        if has_gpus() and torch.cuda.is_initialized():  # type: ignore[no-untyped-call]
            states["the GPU's"] = torch.cuda.get_rng_state()
    return {name: print_of(state) for name, state in states.items()}


def host_random_states() -> dict[str, int]:
    states = {"Python's": hash(random.getstate()[1])}
    if numpy := sys.modules.get("numpy"):
        _, words, position, *_ = numpy.random.get_state()
        states["NumPy's"] = zlib.crc32(words.tobytes(), position)
    return states
