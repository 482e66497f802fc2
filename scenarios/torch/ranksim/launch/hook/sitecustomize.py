"""Python runs this at its start in every process under ranksim, which has put this folder on
PYTHONPATH. It makes the process ready to become a rank."""

import importlib
import os
import sys

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGES = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))


def _run_the_one_that_this_hides() -> None:
    this = sys.modules.pop(__name__)
    try:
        importlib.import_module(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


def _import_package() -> None:
    """Its folder does not stay on the path, since it may be another Python's site-packages."""
    sys.path.insert(0, _PACKAGES)
    importlib.import_module("ranksim")
    del sys.path[0]


sys.path[:] = [path for path in sys.path if os.path.abspath(path) != _HERE]
# Not a Python before 3.10, which has no orig_argv, and not ranksim's own launcher.
if "ranksim.launch.main" not in " ".join(getattr(sys, "orig_argv", ["ranksim.launch.main"])):
    _import_package()
    importlib.import_module("ranksim.rank.start").prepare_to_join()
_run_the_one_that_this_hides()
