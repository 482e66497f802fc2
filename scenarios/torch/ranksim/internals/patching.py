"""Putting our functions in the place of others'."""

import functools
import sys
from collections.abc import Callable
from typing import Any

Function = Callable[..., Any]


def replace_in_torch(original: object, replacement: object) -> None:
    """Under every name by which torch.distributed's modules have imported it."""
    for name, module in list(sys.modules.items()):
        if name.startswith(("torch.distributed", "torch._C._distributed_c10d")):
            for key in [key for key, value in vars(module).items() if value is original]:
                setattr(module, key, replacement)


def replace(name: str, owner: object) -> Callable[[Function], None]:
    """Decorates what takes the place of an attribute. It gets the original as first argument."""

    def decorate(replacement: Function) -> None:
        original = getattr(owner, name)

        @functools.wraps(original)
        def replaced(*args: Any, **kwargs: Any) -> Any:
            return replacement(original, *args, **kwargs)

        setattr(owner, name, replaced)
        if getattr(owner, "__name__", "").startswith("torch.distributed"):
            replace_in_torch(original, replaced)

    return decorate


def replace_for_a_time(name: str, owner: type, replacement: Function) -> Callable[[], None]:
    """It returns what puts the original back."""
    own = vars(owner).get(name)
    replace(name, owner)(replacement)
    return lambda: delattr(owner, name) if own is None else setattr(owner, name, own)
