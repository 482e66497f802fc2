"""Between a rank's tensors and NumPy, unseen by the script's modes and streams."""

import numpy as np
import torch
from torch import Tensor
from torch.nn.parameter import is_lazy

from ...internals import cuda
from ...internals.modes import unseen
from ...internals.tensors import arrived, has_memory, local_part, unwatched_array
from ..logs import Array


def _on_host(tensor: Tensor) -> Tensor:
    local = arrived(local_part(tensor)).data
    local = local.to_dense() if local.is_sparse else local
    return cuda.host_twin(local) if local.is_cuda else local


def is_readable(tensor: Tensor) -> bool:
    """FSDP frees the memory of a tensor and keeps its shape."""
    local = local_part(tensor)
    if not has_memory(local) or local.is_meta or local.is_complex() or local.is_quantized:
        return False
    return not is_lazy(local) and (not local.numel() or local.untyped_storage().nbytes() > 0)


def array_of(tensor: Tensor) -> Array:
    with unseen():
        host = _on_host(tensor)
        return np.array(unwatched_array(host.double() if host.is_floating_point() else host))


def overwrite(tensor: Tensor, values: Array) -> None:
    with unseen():
        _on_host(tensor).copy_(torch.from_numpy(np.array(values)))


def tensor_like(tensor: Tensor, values: Array) -> Tensor:
    with unseen():
        return torch.from_numpy(np.array(values)).to(tensor.device, tensor.dtype)
