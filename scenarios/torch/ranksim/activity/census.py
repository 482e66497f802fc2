"""The modules and loss scalers that a process has made, which may be before it is a rank."""

import functools
import weakref
from collections.abc import Iterator
from typing import Any

from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from ..internals import hooks, wrappers
from ..internals.tensors import WRAPPED_MODULE_NAMES
from ..rank.sources import call_site

_modules: dict[int, tuple[weakref.ref[Module], str]] = {}  # by id, in the order of their making
_scalers: list[weakref.ref[Any]] = []


def _note_module(module: Module) -> None:
    key, known = id(module), _modules
    known[key] = (weakref.ref(module, lambda _: known.pop(key, None)), call_site())


def _note_scaler(scaler: object) -> None:
    _scalers[:] = [ref for ref in _scalers if ref()] + [weakref.ref(scaler)]


@functools.cache
def install() -> None:
    hooks.on_new_module(_note_module)
    wrappers.on_new_scaler(_note_scaler)


def scalers() -> list[Any]:
    return [scaler for ref in _scalers if (scaler := ref()) and scaler.is_enabled()]


def site_of(module: Module) -> str:
    return _modules.get(id(module), (None, ""))[1]


def roots() -> list[Module]:
    """The modules that are no other's child, from the oldest on."""
    alive = [ref() for ref, _ in list(_modules.values())]
    whole = [module for module in alive if module is not None and "_modules" in vars(module)]
    children = {id(child) for module in whole for child in module.children()}
    return [module for module in whole if id(module) not in children]


def roots_with_ddp_first() -> list[Module]:
    """A tensor that several hold is then met where its replicas are declared."""
    return sorted(roots(), key=lambda module: not isinstance(module, DistributedDataParallel))


def walk(root: Module) -> Iterator[tuple[str, Module, DistributedDataParallel | None]]:
    """Each module once, with its prefix as it is without wrappers, and the DDP that it is in."""
    seen: set[int] = set()
    stack: list[tuple[str, Module, DistributedDataParallel | None]] = [("", root, None)]
    while stack:
        prefix, module, wrapper = stack.pop()
        if id(module) in seen:
            continue
        seen.add(id(module))
        yield prefix, module, wrapper
        # A subclass may skip DDP's constructor, and wrap its children one by one.
        is_ddp = isinstance(module, DistributedDataParallel) and "process_group" in vars(module)
        for name, child in reversed(list(module.named_children())):
            inner = prefix if is_ddp or name in WRAPPED_MODULE_NAMES else f"{prefix}{name}."
            stack.append((inner, child, module if is_ddp else wrapper))  # type: ignore[arg-type]
