"""Dispatch modes: seeing the tensors of every operator, and hiding our own from all modes."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode_stack,
)

from .tensors import leaves_of

_NEED_NO_VALUES = ("new_", "sym_", "is_same", "record_stream")


def unseen() -> AbstractContextManager[None]:
    """For our own work on tensors."""
    return _disable_current_modes()


class Mode(TorchDispatchMode):  # type: ignore[no-untyped-call]
    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it would import the compiler, which takes a second


def after_operators(see: Callable[[list[Tensor], list[Tensor]], None]) -> None:
    """`see` gets the operands and the results of each that computes, from now on."""

    def tensors(tree: object) -> list[Tensor]:
        return [leaf for leaf in leaves_of(tree)[0] if isinstance(leaf, Tensor)]

    class Seeing(Mode):  # type: ignore[no-untyped-call]
        def __torch_dispatch__(
            self, func: Any, types: Any, args: Any = (), kwargs: Any = None
        ) -> Any:
            result = func(*args, **(kwargs or {}))
            if func.namespace == "aten" and not func.is_view:
                operands = args[1:] if func is torch.ops.aten.copy_.default else args
                see(tensors(operands), tensors(result))
            return result

    Seeing().__enter__()  # type: ignore[no-untyped-call]


class OperandWatch(Mode):  # type: ignore[no-untyped-call]
    """Calls `see(tensor, operator, writes)` for each operand whose values an operator uses."""

    def __init__(self, see: Callable[[Tensor, str, bool], None]):
        super().__init__()  # type: ignore[no-untyped-call]
        self._see = see

    def switch(self, on: bool) -> None:
        """Calls and waits do not nest with the script's own modes, so this one goes under them."""
        modes = _get_current_dispatch_mode_stack()
        if (self in modes) == on:
            return
        others = [mode for mode in modes if mode is not self]
        for _ in modes:
            torch._C._pop_torch_dispatch_stack(None)
        for mode in [self, *others] if on else others:
            torch._C._push_on_torch_dispatch_stack(mode)

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        name = func.overloadpacket.__name__
        needs_no_values = name.endswith("_like") or name.startswith(_NEED_NO_VALUES)
        if not (func.is_view or needs_no_values or torch.Tag.inplace_view in func.tags):
            for position, formal in enumerate(func._schema.arguments):
                value = args[position] if position < len(args) else kwargs.get(formal.name)
                writes = formal.alias_info is not None and formal.alias_info.is_write
                for item in value if isinstance(value, list | tuple) else [value]:
                    if isinstance(item, Tensor):
                        self._see(item, name, writes)
        return func(*args, **kwargs)
