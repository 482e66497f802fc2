"""Operators that training needs, and for which PyTorch has only a CUDA kernel."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

Kernel = Callable[..., Any]

KERNELS: dict[str, Kernel] = {}


def _kernel(*names: str) -> Callable[[Kernel], Kernel]:
    def register(function: Kernel) -> Kernel:
        KERNELS.update(dict.fromkeys(names, function))
        return function

    return register


def _wide(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


# ---- SyncBatchNorm. Channels are dimension 1. ----


def _other_dims(x: Tensor) -> list[int]:
    return [0, *range(2, x.ndim)]


def _by_channel(values: Tensor, x: Tensor) -> Tensor:
    return values.view(-1, *[1] * (x.ndim - 2))


@_kernel("batch_norm_stats")
def _own_statistics(x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(_wide(x), _other_dims(x), correction=0)
    return mean, (variance + eps).rsqrt()


@_kernel("batch_norm_gather_stats_with_counts")
def _pooled_statistics(
    x: Tensor,
    means: Tensor,
    inverse_deviations: Tensor,
    running_mean: Tensor | None,
    running_variance: Tensor | None,
    momentum: float,
    eps: float,
    counts: Tensor,
) -> tuple[Tensor, Tensor]:
    counts = counts.to(means.dtype).view(-1, 1)
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    variances = inverse_deviations.pow(-2) - eps
    squares = ((variances + (means - mean).square()) * counts).sum(0)
    if running_mean is not None:
        running_mean.copy_((1 - momentum) * running_mean + momentum * mean)
    if running_variance is not None:
        running_variance.copy_((1 - momentum) * running_variance + momentum * squares / (total - 1))
    return mean, (squares / total + eps).rsqrt()


@_kernel("batch_norm_gather_stats")
def _pooled_statistics_of_equals(x: Tensor, means: Tensor, *rest: Any) -> Any:
    return _pooled_statistics(x, means, *rest[:-1], means.new_full([len(means)], rest[-1]))


@_kernel("batch_norm_elemt")
def _normalised(
    x: Tensor, weight: Tensor | None, bias: Tensor | None, mean: Tensor, inverse: Tensor, eps: float
) -> Tensor:
    y = (x - _by_channel(mean, x)) * _by_channel(inverse if weight is None else inverse * weight, x)
    return (y if bias is None else y + _by_channel(bias, x)).to(x.dtype)


@_kernel("batch_norm_backward_reduce")
def _own_gradient_sums(
    dy: Tensor, x: Tensor, mean: Tensor, inverse: Tensor, weight: Tensor | None, *_: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    plain = _wide(dy).sum(_other_dims(x))
    centred = (dy * (x - _by_channel(mean, x))).sum(_other_dims(x))
    dtype = plain.dtype if weight is None else weight.dtype
    return plain, centred, (centred * inverse).to(dtype), plain.to(dtype, copy=True)


@_kernel("batch_norm_backward_elemt")
def _input_gradient(
    dy: Tensor,
    x: Tensor,
    mean: Tensor,
    inverse: Tensor,
    weight: Tensor | None,
    plain: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    total = counts.sum()
    along_x = (x - _by_channel(mean, x)) * _by_channel(centred * inverse.square() / total, x)
    scale = inverse if weight is None else inverse * weight
    return ((dy - _by_channel(plain / total, x) - along_x) * _by_channel(scale, x)).to(x.dtype)


# ---- Recurrent cells. A workspace holds what backward needs, side by side. ----


def _biased(gates: Tensor, bias: Tensor | None) -> Tensor:
    return gates if bias is None else gates + bias


@_kernel("_thnn_fused_lstm_cell")
def _lstm_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    cell: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor, Tensor]:
    i, f, g, o = (_biased(from_input, input_bias) + _biased(from_hidden, hidden_bias)).chunk(4, 1)
    i, f, g, o = i.sigmoid(), f.sigmoid(), g.tanh(), o.sigmoid()
    new_cell = f * cell + i * g
    return o * new_cell.tanh(), new_cell, torch.cat([i, f, g, o], 1)


@_kernel("_thnn_fused_lstm_cell_backward_impl")
def _lstm_cell_backward(
    d_hidden: Tensor | None,
    d_new_cell: Tensor | None,
    cell: Tensor,
    new_cell: Tensor,
    workspace: Tensor,
    has_bias: bool,
) -> tuple[Tensor, Tensor, Tensor | None]:
    i, f, g, o = workspace.chunk(4, 1)
    squashed = new_cell.tanh()
    dh = torch.zeros_like(cell) if d_hidden is None else d_hidden
    dc = _biased(dh * o * (1 - squashed.square()), d_new_cell)
    by_gate = [dc * g * i * (1 - i), dc * cell * f * (1 - f), dc * i * (1 - g * g)]
    gates = torch.cat([*by_gate, dh * squashed * o * (1 - o)], 1)
    return gates, dc * f, gates.sum(0) if has_bias else None


@_kernel("_thnn_fused_gru_cell")
def _gru_cell(
    from_input: Tensor,
    from_hidden: Tensor,
    hidden: Tensor,
    input_bias: Tensor | None = None,
    hidden_bias: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    input_r, input_z, input_n = _biased(from_input, input_bias).chunk(3, 1)
    hidden_r, hidden_z, hidden_n = _biased(from_hidden, hidden_bias).chunk(3, 1)
    r, z = (input_r + hidden_r).sigmoid(), (input_z + hidden_z).sigmoid()
    n = (input_n + r * hidden_n).tanh()
    return n + z * (hidden - n), torch.cat([r, z, n, hidden, hidden_n], 1)


@_kernel("_thnn_fused_gru_cell_backward")
def _gru_cell_backward(dy: Tensor, workspace: Tensor, has_bias: bool) -> tuple[Tensor | None, ...]:
    r, z, n, hidden, hidden_n = workspace.chunk(5, 1)
    dn = dy * (1 - z) * (1 - n * n)
    dr, dz = dn * hidden_n * r * (1 - r), dy * (hidden - n) * z * (1 - z)
    to_input, to_hidden = torch.cat([dr, dz, dn], 1), torch.cat([dr, dz, dn * r], 1)
    biases = (to_input.sum(0), to_hidden.sum(0)) if has_bias else (None, None)
    return to_input, to_hidden, dy * z, *biases


# ---- Others ----


@_kernel("_use_cudnn_ctc_loss", "_use_cudnn_ctc_loss.Tensor")
@_kernel("_use_miopen_ctc_loss", "_use_miopen_ctc_loss.Tensor")
def _has_library_kernel(*_: object) -> bool:
    return False


@_kernel("_efficientzerotensor")
def _zeros(size: Sequence[int], **options: Any) -> Tensor:
    """The CPU's has no memory that could be moved to a GPU."""
    return torch.zeros(size, **options)


@_kernel("_fused_dropout")
def _dropout(
    x: Tensor, kept: float, generator: torch.Generator | None = None
) -> tuple[Tensor, Tensor]:
    mask = torch.empty_like(x, dtype=torch.uint8).bernoulli_(kept, generator=generator)
    return x * mask / kept, mask


@_kernel("_masked_scale")
def _masked_scale(x: Tensor, mask: Tensor, scale: float) -> Tensor:
    return x * mask * scale


@_kernel("_fused_rms_norm_backward")
def _rms_norm_backward(
    dy: Tensor,
    x: Tensor,
    shape: Sequence[int],
    inverse: Tensor,
    weight: Tensor | None,
    wanted: Sequence[bool],
) -> tuple[Tensor | None, Tensor | None]:
    outer = x.shape[: x.ndim - len(shape)]
    inverse = inverse.view(*outer, *[1] * len(shape))
    normalised, scaled = x * inverse, _wide(dy) if weight is None else _wide(dy) * weight
    along = (scaled * normalised).mean(list(range(len(outer), x.ndim)), keepdim=True)
    dx = ((scaled - normalised * along) * inverse).to(x.dtype) if wanted[0] else None
    if weight is None or not wanted[1]:
        return dx, None
    return dx, (dy * normalised).sum_to_size(weight.shape).to(weight.dtype)


def _product_in_another_type(name: str) -> None:
    @_kernel(name + ".dtype")
    def product(*arguments: Any, **factors: Any) -> Any:
        *operands, dtype = arguments
        return getattr(torch, name)(*map(_wide, operands), **factors).to(dtype)


for _name in ("mm", "bmm", "addmm", "baddbmm"):
    _product_in_another_type(_name)
