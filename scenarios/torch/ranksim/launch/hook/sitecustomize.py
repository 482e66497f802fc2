"""Python runs this at its start in every process under ranksim, which has put this folder on
PYTHONPATH. Once the process has imported PyTorch, it is made ready to become a rank."""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGES = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))


class _AfterTorch:
    def find_spec(self, name: str, *_: object) -> "ModuleSpec | None":
        if name != "torch" or self not in sys.meta_path:
            return None
        sys.meta_path.remove(self)
        try:
            spec = importlib.util.find_spec(name)
        finally:
            sys.meta_path.insert(0, self)  # a library may only be asking whether it is there
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_prepare(module: ModuleType) -> None:
                load(module)
                importlib.import_module("ranksim.rank.joining").prepare()

            spec.loader.exec_module = load_and_prepare  # type: ignore[method-assign]
        return spec


def _run_the_one_that_this_hides() -> None:
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


sys.path[:] = [_PACKAGES, *(path for path in sys.path if os.path.abspath(path) != _HERE)]
if "ranksim.launch.main" not in " ".join(getattr(sys, "orig_argv", ["ranksim.launch.main"])):
    sys.meta_path.insert(0, _AfterTorch())
_run_the_one_that_this_hides()
