"""--stub: packages that may be imported, and refuse to run."""

import functools
import importlib
import sys
from importlib.machinery import ModuleSpec
from types import FrameType, ModuleType
from typing import Any, NoReturn

from . import limits

_VERSION = "99.0.0"  # enough for any check

# Triton's, which only describe a kernel, also where a function defines one.
_DESCRIBE_KERNELS = {"jit", "autotune", "heuristics", "Config", "constexpr", "constexpr_function"}


def _frames() -> list[FrameType]:
    frames = [sys._getframe(2)]
    while outer := frames[-1].f_back:
        frames.append(outer)
    return frames


def _is_importing(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<frozen importlib")


class Stub(ModuleType):
    """A module, and whatever is in it."""

    __path__: list[str] = []  # noqa: RUF012
    __version__ = _VERSION

    def _refuse(self, *_: object, **__: object) -> NoReturn:
        limits.refuse(
            f"{self.__name__} cannot run, since its package is named in --stub; have the "
            "framework take its path without it"
        )

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__"):
            raise AttributeError(name)
        return vars(self).setdefault(name, Stub(f"{self.__name__}.{name}"))

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Declarations work: decorators, and what a module sets up as it is imported."""
        declares = self.__name__.rpartition(".")[2] in _DESCRIBE_KERNELS
        has_tensor = any(hasattr(type(value), "data_ptr") for value in (*args, *kwargs.values()))
        if has_tensor or not (declares or any(map(_is_importing, _frames()))):
            self._refuse()
        if len(args) == 1 and not kwargs and callable(args[0]) and hasattr(args[0], "__name__"):
            return args[0] if isinstance(args[0], Stub) else Stub(f"the kernel {args[0].__name__}")
        return Stub(self.__name__)

    def __getitem__(self, grid: object) -> Any:
        return self._refuse

    def __mro_entries__(self, bases: object) -> tuple[type]:
        return (type(self.__name__, (), {"__init__": self._refuse}),)

    def __instancecheck__(self, thing: object) -> bool:
        return False

    def __iter__(self) -> Any:
        return iter(())

    def __or__(self, other: object) -> Any:
        return self

    __ror__ = __or__


class _Finder:
    def __init__(self, packages: tuple[str, ...]):
        self._packages = packages

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        package = name.partition(".")[0]
        if package not in self._packages:
            return None
        if package == "triton" and package not in sys.modules:
            # PyTorch would take the stub for the real one, so it must have looked before.
            importers = (f.f_globals.get("__name__", "") for f in _frames() if not _is_importing(f))
            if next(n for n in importers if not n.startswith("importlib")).startswith("torch."):
                return None
            importlib.import_module("torch")
            importlib.import_module("ranksim.internals.cuda").let_torch_look_for_triton()
        return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> ModuleType:
        return Stub(spec.name)

    def exec_module(self, module: ModuleType) -> None:
        pass


@functools.cache
def install(packages: tuple[str, ...]) -> None:
    sys.meta_path.insert(0, _Finder(packages))
