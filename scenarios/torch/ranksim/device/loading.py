"""Gets the virtual GPU into PyTorch while that is being imported."""

import contextlib
import ctypes
import importlib
import sys
from collections.abc import Callable
from pathlib import Path

from ..importing import after_import, before_import
from ..library import BadInput
from . import build, native

_is_arranged = False


def _load(refuse: Callable[[Exception], object]) -> None:
    torch_folder = Path(sys.modules["torch"].__path__[0])
    try:
        library = build.built_library(torch_folder)
        with contextlib.suppress(OSError):  # a CUDA build's hooks go first, to be replaced quietly
            ctypes.CDLL(str(torch_folder / "lib/libtorch_cuda.so"))
        native.load(library)
    except (BadInput, OSError) as error:
        refuse(error if isinstance(error, BadInput) else BadInput(f"--device cuda: {error}"))


def load_with_torch(refuse: Callable[[Exception], object]) -> None:
    global _is_arranged
    if _is_arranged:
        return
    if "torch" in sys.modules:
        refuse(BadInput("--device cuda must come before PyTorch is imported, as by sitecustomize"))
    _is_arranged = True
    before_import("torch._C", lambda: _load(refuse))
    before_import("torch.cuda", lambda: importlib.import_module("ranksim.internals.cuda").install())
    after_import("torch", lambda: importlib.import_module("ranksim.device.install").install())
