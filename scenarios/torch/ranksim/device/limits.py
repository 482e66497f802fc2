"""What cannot run without a real GPU, and the way round it, in one line."""

import re
from typing import NoReturn

_FALLBACKS = {
    "triton": "and have the framework use its plain PyTorch kernels",
    "flash_attn": "and have the framework use scaled_dot_product_attention",
    "transformer_engine": "and have the framework use its own layers",
    "apex": "and have the framework use PyTorch's optimizers and norms",
}
_WANTS_CUDA = re.compile(r"not compiled with CUDA|'CUDA' backend|No CUDA GPUs|NVIDIA driver")
_NO_KERNEL = re.compile(
    r"no kernel for (\S+)|Could not run '(aten::\S+)' with .* the '\w*CUDA' backend"
)
_NO_SUCH_TENSOR = "a virtual GPU has no sparse"
_NEEDS_DRIVER = re.compile(r"active drivers|libcuda\.so|NVIDIA driver|CUDA_HOME|CUDA driver")

USE_DEVICE = "the script needs CUDA; add --device cuda to give it virtual GPUs"


class CannotRun(NotImplementedError):
    """Where no rank is there to report it."""


def refuse(message: str) -> NoReturn:
    from ..rank.rank import Rank

    if Rank.current:
        Rank.current.reject(message)
    raise CannotRun(message)


def refuse_cuda_graph(*_: object, **__: object) -> NoReturn:
    refuse("a CUDA graph cannot run on a virtual GPU; turn the framework's CUDA graphs off")


def explain(error: BaseException, is_raised_by_cuda: bool, has_gpus: bool) -> str | None:
    """None if the error is the script's own."""
    text = str(error)
    if isinstance(error, CannotRun):
        return text
    if not has_gpus:
        return USE_DEVICE if is_raised_by_cuda or _WANTS_CUDA.search(text) else None
    package = (error.name or "").partition(".")[0] if isinstance(error, ImportError) else ""
    if package in _FALLBACKS:
        return f"{package} cannot run on a virtual GPU; add --stub {package}, {_FALLBACKS[package]}"
    if found := _NO_KERNEL.search(text):
        name = found[1] or found[2]
        return f"a virtual GPU has no kernel for {name} on such tensors; do that part on the CPU"
    if _NO_SUCH_TENSOR in text:
        return f"{text}; do that part on the CPU"
    if isinstance(error, AttributeError) and is_raised_by_cuda:
        return f"a virtual GPU lacks {error.name}; leave that call out"
    if _NEEDS_DRIVER.search(text):
        return (
            "this needs a real GPU or its compiler; turn the framework's own kernels off, "
            "or name their package in --stub"
        )
    return None
