"""Tensors on their way into the shared memory and out of it."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from ..internals import cuda
from ..internals import tensors as kinds

if TYPE_CHECKING:
    from ..rank.rank import Rank

# By the bus's names.
DTYPES = {
    torch.float64: "f64",
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float8_e4m3fn: "e4m3",
    torch.float8_e5m2: "e5m2",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "u8",
    torch.bool: "u8",
}


def plain_tensor(rank: Rank, tensor: Tensor, use: str) -> Tensor:
    """The tensor's real values, still in its memory, as a host tensor."""
    if type(tensor) is not Tensor:
        tensor = kinds.arrived(tensor)
        if not kinds.is_ordinary(tensor):
            rank.refuse(f"{use} of a {type(tensor).__name__}")
    if not tensor.is_cpu and not tensor.is_cuda:
        rank.refuse(f"{use} of a {tensor.device.type} tensor")
    if tensor.layout != torch.strided or tensor.is_quantized or tensor.is_nested:
        rank.refuse(f"{use} of a sparse, quantized or nested tensor")
    if tensor.numel() and not tensor.untyped_storage().nbytes():
        rank.reject(f"{use} of a tensor whose storage has been freed")
    tensor = cuda.host_twin(tensor) if tensor.is_cuda else tensor.data
    return torch.view_as_real(tensor.resolve_conj()) if tensor.is_complex() else tensor


def is_flat(tensor: Tensor) -> bool:
    """Whether its memory holds just its values, in their order."""
    return tensor.is_contiguous() and not tensor.is_neg()


def pack(parts: Sequence[Tensor], address: int) -> None:
    for part in parts:
        flat = part if is_flat(part) else part.resolve_neg().contiguous()
        ctypes.memmove(address, flat.data_ptr(), flat.nbytes)
        address += flat.nbytes


def unpack(address: int, parts: Sequence[Tensor]) -> None:
    for part in parts:
        flat = part if is_flat(part) else torch.empty(part.shape, dtype=part.dtype, device="cpu")
        ctypes.memmove(flat.data_ptr(), address, flat.nbytes)
        if flat is not part:
            part.data.copy_(flat)
        address += flat.nbytes
