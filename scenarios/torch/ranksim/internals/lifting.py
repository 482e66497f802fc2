"""Making a script compute in f64, whatever types it names."""

import sys
import types
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .modes import Mode, unseen
from .patching import Function, replace

NARROW = (torch.float32, torch.bfloat16, torch.float16)
_DRAWS = {"rand", "randn", "rand_like", "randn_like", "normal_", "uniform_"}
_CASTS = ("float", "half", "bfloat16")


def is_narrow(thing: object) -> bool:
    return isinstance(thing, Tensor) and thing.dtype in NARROW


def _wide_type(thing: Any) -> Any:
    return torch.float64 if isinstance(thing, torch.dtype) and thing in NARROW else thing


def _wide(thing: Any) -> Any:
    if type(thing) in (list, tuple):
        return type(thing)(map(_wide, thing))
    return thing.double() if is_narrow(thing) else _wide_type(thing)


class _Widening(Mode):  # type: ignore[no-untyped-call]
    def __init__(self, missed: Callable[[str], object]):
        super().__init__()  # type: ignore[no-untyped-call]
        self._missed = missed
        self._files: weakref.WeakSet[torch.UntypedStorage] = weakref.WeakSet()

        @replace("from_file", torch.UntypedStorage)
        def map_file(original: Function, /, *args: Any, **kwargs: Any) -> Any:
            self._files.add(storage := original(*args, **kwargs))
            return storage

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs, name = kwargs or {}, func.overloadpacket.__name__
        if name == "lift_fresh":  # torch.tensor and from_numpy
            return _wide(args[0])
        if name in _DRAWS and not (args and getattr(args[0], "is_complex", bool)()):
            return _draw_in_f32(func, args, kwargs)
        if func.namespace == "aten" and not func.is_view:
            written = int(func._schema.is_mutable)
            args = (*args[:written], *map(_wide, args[written:]))
            kwargs = {key: _wide_type(value) for key, value in kwargs.items()}
        result = func(*args, **kwargs)
        cuts_up = name == "view" and args[0].dtype == torch.float64 and result.itemsize in (2, 4)
        is_made = not func.is_view or (name == "view" and args[0].dtype not in NARROW)
        if cuts_up or (is_narrow(result) and is_made and "empty" not in name):
            if not (func.is_view and self._is_in_a_file(args[0])):
                self._missed(name)
        return result

    def _is_in_a_file(self, tensor: Tensor) -> bool:
        """Those bytes really are of the type that they are read as."""
        return any(0 <= tensor.data_ptr() - file.data_ptr() < file.nbytes() for file in self._files)


def _draw_in_f32(func: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Each type has its own stream of numbers, and the script's own run should stay comparable."""
    if func._schema.is_mutable:
        drawn = func(torch.empty_like(args[0], dtype=torch.float32), *args[1:], **kwargs)
        return args[0].copy_(drawn)
    if getattr(kwargs.get("dtype"), "is_complex", False):
        return func(*args, **kwargs)
    return func(*args, **{**kwargs, "dtype": torch.float32}).double()


def _widen_casts() -> None:
    """Above the dispatcher, since a cast to the type that a tensor has must not copy."""
    for name in _CASTS:
        replace(name, Tensor)(lambda _, tensor, *args, **kwargs: tensor.double(*args, **kwargs))

    @replace("to", Tensor)
    def to(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        return original(*map(_wide_type, args), **{k: _wide_type(v) for k, v in kwargs.items()})

    @replace("register_parameter", torch.nn.Module)
    def register(original: Function, module: Any, name: str, param: Any) -> None:
        if is_narrow(param):
            param.data = param.data.double()
        original(module, name, param)

    @replace("_rebuild_tensor", torch._utils)
    def rebuild(original: Function, /, *args: Any) -> Any:
        with unseen():
            return _wide(original(*args))

    for name in ("FloatTensor", "HalfTensor", "BFloat16Tensor"):
        setattr(torch, name, torch.DoubleTensor)


def lift(missed: Callable[[str], object], switched_off: Callable[[str], object]) -> None:
    torch.set_default_dtype(torch.float64)
    replace("set_default_dtype", torch)(lambda original, dtype: None)
    _widen_casts()

    @replace("__init__", torch.autocast)
    def autocast(
        original: Function, self: Any, device_type: str, *args: Any, **kwargs: Any
    ) -> None:
        original(self, device_type, enabled=False)

    @replace("__init__", torch.amp.GradScaler)
    def scaler(original: Function, self: Any, *args: Any, **kwargs: Any) -> None:
        original(self, "cpu", enabled=False)
        if kwargs.get("enabled", True):
            switched_off("GradScaler")

    _Widening(missed).__enter__()  # type: ignore[no-untyped-call]


def alias_float32(is_for_user: Callable[[types.FrameType], bool]) -> None:
    """Not for PyTorch's own code, where it would make `frombuffer` silently wrong."""

    @replace("type", Tensor)
    def name_of_type(original: Function, /, *args: Any, **kwargs: Any) -> Any:
        result = original(*args, **kwargs)
        return result.replace("Double", "Float") if isinstance(result, str) else result

    def float32(_: object) -> torch.dtype:
        return torch.float64 if is_for_user(sys._getframe(1)) else NARROW[0]

    fields = dict.fromkeys(["float32", "float"], property(float32))
    torch.__class__ = type("module", (types.ModuleType,), fields)


def around_casts(cast: Callable[[Tensor, Tensor, types.FrameType], Tensor]) -> None:
    """`cast` gets the tensor, the result and the caller, and gives the result."""
    for name in (*_CASTS, "to", "type", "type_as"):

        @replace(name, Tensor)
        def casting(original: Function, tensor: Tensor, /, *args: Any, **kwargs: Any) -> Any:
            result = original(tensor, *args, **kwargs)
            return cast(tensor, result, sys._getframe(2)) if isinstance(result, Tensor) else result
