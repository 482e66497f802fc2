"""A fork of the keeper: it runs the script as `python -u` would."""

import builtins
import functools
import gc
import importlib
import importlib.machinery
import io
import os
import re
import runpy
import socket
import sys
import types
from collections.abc import Callable
from typing import NoReturn

from .. import settings
from ..internals import versions
from ..launch.keeper import Start
from ..messages import Message
from . import exiting, start

# Optimizers, DDP and DTensor import PyTorch's compiler, which takes as long as PyTorch itself. It
# is imported once for all ranks, unless the script plainly cannot reach it.
_REACHES_COMPILER = re.compile(rb"optim|parallel|compile|fsdp|checkpoint|pipelin|mesh|\.tensor ")
_IMPORT = re.compile(rb"(?m)^\s*(?:from|import)\s+([\w, ]+?)(?:\.|\s+import|\s+as|\s*$)")


def _may_reach_compiler(source: bytes | None) -> bool:
    if source is None or _REACHES_COMPILER.search(source):
        return True
    imported = {
        name.strip().decode() for line in _IMPORT.findall(source) for name in line.split(b",")
    }
    return not imported <= {*sys.stdlib_module_names, "torch", "numpy", "ranksim"}


def _raise(error: Exception) -> None:
    raise error


def import_for_ranks(with_compiler: bool) -> None:
    gc.disable()  # the imports make millions of objects and no garbage
    start.prepare_imports(_raise)
    versions.import_torch()
    if with_compiler:
        versions.import_compiler()
    importlib.import_module("ranksim.rank.setup").install()
    gc.freeze()  # or each fork's collector would touch, and so copy, all of their pages
    gc.enable()


def prepare(argv: list[str], source: bytes | None) -> Start:
    """In the keeper. `source` is None if argv[0] names a module."""
    sys.argv = list(argv)
    import_for_ranks(_may_reach_compiler(source))
    return start_of(lambda task: _run(task["argv"], source))


def start_of(body: Callable[[Message], None]) -> Start:
    return functools.partial(_become_rank, body)


def _unbuffered(descriptor: int, like: io.TextIOWrapper) -> io.TextIOWrapper:
    raw = io.FileIO(descriptor, "w", closefd=False)
    raw.name = like.name
    stream = io.TextIOWrapper(raw, like.encoding, like.errors, write_through=True)
    stream.mode = "w"  # type: ignore[misc]
    return stream


def _take_outputs(descriptors: list[int]) -> None:
    for number, (name, descriptor) in enumerate(
        zip(["stdout", "stderr"], descriptors, strict=True), 1
    ):
        os.dup2(descriptor, number)
        os.close(descriptor)
        stream = _unbuffered(number, getattr(sys, name))
        setattr(sys, name, stream)
        setattr(sys, f"__{name}__", stream)


def _run(argv: list[str], source: bytes | None) -> None:
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    vars(main)["__builtins__"] = builtins
    sys.argv = list(argv)
    if source is None:
        sys.path.insert(0, os.getcwd())
        if argv[0] == "pytest":
            sys.argv[1:1] = ["-p", "ranksim.rank.pytest_adapter"]
        runpy._run_module_as_main(argv[0])  # type: ignore[attr-defined]
        return
    path = main.__file__ = os.path.abspath(argv[0])
    main.__loader__ = importlib.machinery.SourceFileLoader("__main__", path)
    sys.path.insert(0, os.path.dirname(os.path.realpath(path)))
    exec(compile(source, path, "exec", dont_inherit=True), vars(main))


def _become_rank(
    body: Callable[[Message], None], task: Message, descriptors: list[int]
) -> NoReturn:
    from . import failures, probing, setup, sources
    from .rank import Rank, Welcome

    sources.begin_stack_here()
    connection, memory, *outputs = descriptors
    _take_outputs(outputs)
    os.environ.update(task["variables"])
    core = settings.current().library
    rank = Rank(Welcome(**task["welcome"]), socket.socket(fileno=connection), memory, core)
    setup.seed_generators(rank.index)
    probing.attach_if_asked(setup.on_rank)

    failure: BaseException | None = None
    try:
        body(task)
    except SystemExit as request:
        failure = request if request.code else None
    except BaseException as error:
        failure = error

    if failure and isinstance(failure.__context__, runpy._Error):  # type: ignore[attr-defined]
        failures.report(rank, "invalid", f"--module: {failure.__context__}")
    elif failure:
        failures.report_exception(rank, failure)
    else:
        exiting.join_threads()
    exiting.run_exit_handlers()
    exiting.finalize_globals()
    exiting.close_archives()
    exiting.flush_files()
    if Rank.current:
        failures.report_exit(rank, 0)
    exiting.exit_now(1 if failure else 0)
