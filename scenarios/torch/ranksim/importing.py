"""Running something just before or after a module is first imported."""

import importlib.util
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType

Action = Callable[[], object]


class _Before:
    def __init__(self, name: str, action: Action):
        self._name, self._action = name, action

    def find_spec(self, name: str, *_: object) -> None:
        if name == self._name:
            self._name = ""
            self._action()


class _After:
    def __init__(self, name: str, action: Action):
        self._name, self._action = name, action

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        if name != self._name:
            return None
        self._name = ""
        try:
            spec = importlib.util.find_spec(name)
        finally:
            self._name = name  # a library may only be asking whether it is there
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_act(module: ModuleType) -> None:
                load(module)
                self._action()

            spec.loader.exec_module = load_and_act  # type: ignore[method-assign]
        return spec


def before_import(name: str, action: Action) -> None:
    sys.meta_path.insert(0, _Before(name, action))


def after_import(name: str, action: Action) -> None:
    """At once, if it has been imported."""
    if name in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _After(name, action))
