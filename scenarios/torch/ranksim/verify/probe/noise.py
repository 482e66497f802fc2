"""Turning off what makes results depend on how the batch is split: dropout, batch statistics."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch.nn.functional as functional
from torch.nn import Module, RNNBase

from ...internals.hooks import is_batch_norm
from ...internals.patching import Function, replace

_DROPOUTS = ("dropout", "dropout1d", "dropout2d", "dropout3d", "alpha_dropout")
_ATTENTIONS_DROPOUT = 4  # its position


def switch_dropout_off(switched_off: Callable[[str], object]) -> None:
    for name in _DROPOUTS:

        @replace(name, functional)
        def dropout(
            original: Function, input: Any, p: float = 0.5, *args: Any, **kwargs: Any
        ) -> Any:
            if p:
                switched_off("dropout")
            return original(input, 0.0, *args, **kwargs)

    @replace("scaled_dot_product_attention", functional)
    def attention(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        at = _ATTENTIONS_DROPOUT
        if kwargs.pop("dropout_p", 0) or any(args[at : at + 1]):
            switched_off("dropout")
        return original(*args[:at], *[0.0][: max(len(args) - at, 0)], *args[at + 1 :], **kwargs)


@contextlib.contextmanager
def of_module(
    module: Module, is_left_on: bool, switched_off: Callable[[str], object]
) -> Iterator[None]:
    """For the time of its call."""
    if not is_left_on and isinstance(module, RNNBase) and module.dropout:
        switched_off("dropout")
        module.dropout = 0.0
    stands_still = not is_left_on and is_batch_norm(module) and module.training
    if stands_still:
        switched_off("batch statistics")
        module.training = False
    try:
        yield
    finally:
        module.training |= stands_still
