"""What a real backend makes of a call: what it refuses, and where it ignores strides.

Without a GPU a script's group stands in for gloo's or for NCCL's. So what both refuse raises here,
and what only gloo refuses gets a note on a group that asked for gloo.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from .buffers import DTYPES

if TYPE_CHECKING:
    from .work import Work

MESSAGES = {"send", "recv"}
_IGNORE_STRIDES = {"all_reduce", "broadcast", "reduce", "scatter"}
_REFUSE_STRIDES = MESSAGES | {"all_to_all_single"}
_COPY_THEIR_RESULTS = {"all_gather", "gather", "reduce_scatter", "all_reduce_coalesced"}
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}
BITWISE = {"band", "bor", "bxor"}


def note_if_gloo(work: Work, what: str) -> None:
    if work.group.asked_for_gloo:
        message = f"{work.kind} at {work.site} has {what}, which NCCL accepts and gloo refuses"
        work.rank.remark("note", "gloo", message)


def warn_of_nan(work: Work, op: str) -> None:
    """The bus's own orders keep it, so a check for overflow could work here and nowhere else."""
    if work.group.size() > 1 and any(part.isnan().any() for part in work.inputs or work.outputs):
        message = (
            f"{work.kind} at {work.site} takes the {op} of a NaN, which gloo may drop and NCCL "
            "does; reduce a flag from isnan() instead"
        )
        work.rank.remark("warning", "dropped-nan", message)


def moves_version_counter(work: Work) -> bool:
    """Autograd then refuses a saved tensor that the call has written. Other calls go unnoticed."""
    return work.kind in _COPY_THEIR_RESULTS and work.group.asked_for_gloo


def as_sent(work: Work, tensor: Tensor) -> Tensor:
    if tensor.dtype not in DTYPES or tensor.dtype == torch.int16:
        if work.kind not in MESSAGES:
            raise RuntimeError(f"{work.kind}: Invalid scalar type {tensor.dtype}")
        if tensor.dtype not in DTYPES and tensor.is_contiguous():
            return tensor.reshape(-1).view(torch.uint8)
    elif tensor.itemsize == 1 and tensor.is_floating_point() and work.kind not in MESSAGES:
        work.note_if_gloo(f"a tensor of {tensor.dtype}")
    return tensor if tensor.is_contiguous() else _as_stored(work, tensor)


def in_memory_order(tensor: Tensor) -> Tensor:
    return tensor.permute(sorted(range(tensor.ndim), key=tensor.stride, reverse=True))


def _as_stored(work: Work, tensor: Tensor) -> Tensor:
    """To heed strides where gloo does not would hide the bugs that come of it."""
    if work.kind not in _IGNORE_STRIDES | _REFUSE_STRIDES:
        return tensor
    layout = CHANNELS_LAST.get(tensor.ndim, torch.contiguous_format)
    if work.kind in MESSAGES:
        raise RuntimeError(f"{work.kind}: the tensor has to be contiguous")
    if work.kind in _REFUSE_STRIDES and not tensor.is_contiguous(memory_format=layout):
        raise ValueError(f"{work.kind}: Tensors must be contiguous")
    stored = in_memory_order(tensor)
    if not stored.is_contiguous():
        work.rank.fail(
            "check",
            f"{work.kind} at {work.site} got a tensor with gaps (shape {list(tensor.shape)}, "
            f"strides {list(tensor.stride())}); gloo would use the wrong elements, so make it "
            "contiguous",
        )
    work.site += f" (strides {list(tensor.stride())})"  # members that differ get a warning
    return stored


def bus_op(work: Work, name: str, dtype: torch.dtype) -> str:
    """`name` is that of a ReduceOp."""
    op = name.lower()
    if op == "premul_sum":
        work.note_if_gloo("ReduceOp.PREMUL_SUM")
        return "sum"
    if op == "sum":
        return "max" if dtype == torch.bool else op  # true + true is true
    is_float = dtype.is_floating_point or dtype.is_complex
    if (dtype.is_complex and op != "avg") or (is_float and op in BITWISE):
        raise RuntimeError(f"{work.kind}: Cannot use ReduceOp.{name} with {dtype}")
    if op == "avg" and dtype == torch.bool:
        raise RuntimeError(f"{work.kind}: Cannot use ReduceOp.AVG with booleans")
    if op == "avg" and not is_float:
        work.note_if_gloo("an average of integers")
    return op
