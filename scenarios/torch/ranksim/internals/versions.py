"""Which versions of PyTorch will do."""

import functools
import importlib
import os
import sys

from ..library import BadInput

OLDEST, NEWEST = (2, 8), (2, 14)  # that have been tested
_RANGE = "PyTorch {}.{} to {}.{}".format(*OLDEST, *NEWEST)


@functools.cache
def import_torch() -> None:
    try:
        import torch
    except (ImportError, OSError) as error:
        cause = str(error).strip().splitlines()[0]
        raise BadInput(
            f"it needs {_RANGE}, which {sys.executable} cannot import: {cause}"
        ) from None
    found = str(torch.__version__)
    version = tuple(int(part) for part in found.split(".")[:2])
    if version < OLDEST:
        raise BadInput(f"it needs {_RANGE}, but {sys.executable} has {found}")
    if not torch.distributed.is_available():
        raise BadInput("it needs torch.distributed, which this build of PyTorch lacks")
    if version > NEWEST:
        if fault := _self_test():
            raise BadInput(f"it knows {_RANGE}, and does not work with {found}: {fault}")
        print(f"warning: ranksim knows {_RANGE}; {found} passes its self-test", file=sys.stderr)


def import_compiler() -> None:
    importlib.import_module("torch._dynamo")


def _self_test() -> str:
    """What is wrong, or "". It runs in a fork, since it changes PyTorch for good."""
    reading, writing = os.pipe()
    if not (pid := os.fork()):
        try:
            importlib.import_module("ranksim.internals.self_test").run()
            os._exit(0)
        except BaseException as error:
            os.write(writing, f"{type(error).__name__}: {error}".splitlines()[0].encode())
            os._exit(1)
    os.close(writing)
    with open(reading) as pipe:
        fault = pipe.read()
    return fault or ("the self-test crashed" if os.waitpid(pid, 0)[1] else "")
