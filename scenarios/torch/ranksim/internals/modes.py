"""Seeing the tensors of every operator, through a dispatch mode."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode, _get_current_dispatch_mode_stack

_NEED_NO_VALUES = ("new_", "sym_", "is_same", "record_stream")


class OperandWatch(TorchDispatchMode):
    """Calls `see(tensor, operator, writes)` for each operand whose values an operator uses."""

    def __init__(self, see: Callable[[Tensor, str, bool], None]):
        super().__init__()  # type: ignore[no-untyped-call]
        self._see = see

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # it would import the compiler, which takes a second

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
